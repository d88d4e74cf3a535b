#include "tools/cli/run/group_signal_detector.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <fstream>
#include <iterator>
#include <string>

namespace tensortap {
namespace {

// A job scheduler that signals each process in turn may reach the child slightly later.
constexpr timespec kGrace{.tv_sec = 0, .tv_nsec = 50'000'000};

// Renames the child. Otherwise `pkill tensortap` would reach it too, and would look like a signal
// for the whole group.
void DropName() {
  prctl(PR_SET_NAME, "signal-witness");
  std::ifstream file("/proc/self/cmdline");
  const std::string words(std::istreambuf_iterator<char>(file), {});
  std::memset(program_invocation_name, 0, words.size());
}

[[noreturn]] void AnswerQueries(int line) {
  DropName();
  for (int number = 0; read(line, &number, sizeof number) == sizeof number;) {
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, number);
    const bool saw = sigtimedwait(&one, nullptr, &kGrace) == number;
    send(line, &saw, sizeof saw, MSG_NOSIGNAL);
  }
  _exit(EXIT_SUCCESS);
}

}  // namespace

GroupSignalDetector::GroupSignalDetector() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return;
  socket_.Reset(ends[0]);
  const UniqueFd theirs(ends[1]);
  pid_ = fork();
  if (pid_ == 0) {
    socket_.Reset();
    AnswerQueries(theirs.get());
  }
}

GroupSignalDetector::~GroupSignalDetector() {
  socket_.Reset();
  if (pid_ > 0) waitpid(pid_, nullptr, 0);
}

bool GroupSignalDetector::Saw(int number) const {
  bool saw = false;
  return send(socket_.get(), &number, sizeof number, MSG_NOSIGNAL) == sizeof number &&
         read(socket_.get(), &saw, sizeof saw) == sizeof saw && saw;
}

}  // namespace tensortap
