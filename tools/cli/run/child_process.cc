#include "tools/cli/run/child_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <tuple>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "common/libc/unique_fd.h"
#include "common/net/exit_codes.h"
#include "tools/cli/run/group_signal_detector.h"
#include "tools/cli/ui/command.h"

namespace tensortap {
namespace {

int Await(pid_t child, const sigset_t& signals, const GroupSignalDetector& detector) {
  while (true) {
    siginfo_t info{};
    const int number = sigwaitinfo(&signals, &info);
    if (int status = 0; waitpid(child, &status, WNOHANG) == child) return status;
    if (number <= 0 || number == SIGCHLD) continue;
    // A signal for the whole process group, such as Ctrl-C, has already reached the child. Many
    // programs take a second one as a request to abort, so it is not forwarded.
    const bool has_reached_child = detector.Saw(number) && getpgid(child) == getpgrp();
    if (!has_reached_child && info.si_pid != child) kill(child, number);
  }
}

}  // namespace

absl::StatusOr<int> RunChild(std::vector<std::string> command) {
  const std::vector<char*> arguments = Pointers(command);
  sigset_t signals;
  sigset_t original;
  sigemptyset(&signals);
  for (const int number :
       {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGABRT, SIGXCPU}) {
    sigaddset(&signals, number);
  }
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &signals, &original);
  const GroupSignalDetector detector;

  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "Can't make a pipe");
  const UniqueFd failure(ends[0]);
  UniqueFd failure_writer(ends[1]);
  const pid_t child = fork();
  if (child < 0) return absl::ErrnoToStatus(errno, "Can't start a process");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, &original, nullptr);
    execvp(arguments.front(), arguments.data());
    const int error = errno;
    std::ignore = write(failure_writer.get(), &error, sizeof error);
    _exit(EXIT_FAILURE);
  }
  failure_writer.Reset();
  int error = 0;
  std::ignore = read(failure.get(), &error, sizeof error);
  const int status = Await(child, signals, detector);
  if (error != 0) return absl::ErrnoToStatus(error, absl::StrCat("Can't run ", command.front()));
  return status;
}

int ExitLikeChild(int wait_status) {
  if (WIFEXITED(wait_status)) return WEXITSTATUS(wait_status);
  const int number = WTERMSIG(wait_status);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(number, SIG_DFL);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, number);
  sigprocmask(SIG_UNBLOCK, &signals, nullptr);
  raise(number);
  // A container's first process ignores the signal, and so reaches this line.
  return kExitSignalBase + number;
}

}  // namespace tensortap
