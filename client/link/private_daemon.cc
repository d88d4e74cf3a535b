#include "client/link/private_daemon.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/link/inherited_state.h"
#include "client/link/job_id.h"
#include "common/base/user_path.h"
#include "common/config/output_limits.h"
#include "common/net/exit_codes.h"
#include "common/net/unix_socket.h"

namespace tensortap {
namespace {

// The daemon rotates its log well below this size, but a daemon that can't even be loaded only
// appends to it.
constexpr off_t kMaxLogBytes = 2 << 20;

absl::StatusOr<std::string> FindProgram() {
  if (const std::string chosen = EnvironmentValue("TENSORTAP_DAEMON"); !chosen.empty()) {
    return ResolveUserPath(chosen);
  }
  std::array<char, PATH_MAX> path{};
  if (readlink("/proc/self/exe", path.data(), path.size() - 1) < 0) {
    return absl::ErrnoToStatus(errno,
                               "Can't find tensortapd, so set TENSORTAP_DAEMON to its path. "
                               "Reading /proc/self/exe failed");
  }
  const std::string_view self = path.data();
  return absl::StrCat(self.substr(0, self.rfind('/')), "/tensortapd");
}

int SpawnDaemon(std::vector<std::string>& command, pid_t& daemon) {
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
  sigset_t all;
  sigset_t none;
  sigfillset(&all);
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
  const int error =
      posix_spawn(&daemon, arguments[0], nullptr, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  return error;
}

// Standard input is /dev/null already.
[[noreturn]] void RunIntermediate(std::vector<std::string> command, int log) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(log, STDOUT_FILENO);
  dup2(log, STDERR_FILENO);
  CloseDescriptorsFrom(STDERR_FILENO + 1);
  // These variables may be meant for the node's own daemon, or for a client. A private daemon opens
  // no port, and must not hold other jobs to this job's limits.
  for (const char* name : std::initializer_list<const char*>{
           "TENSORTAP_LISTEN", "TENSORTAP_HTTP", "TENSORTAP_PEERS", "TENSORTAP_TOKEN_FILE",
           "TENSORTAP_READ_TOKEN_FILE", "TENSORTAP_TLS_CERT", "TENSORTAP_TLS_KEY",
           "TENSORTAP_TLS_CLIENT_CA", "TENSORTAP_CONTROL_NAME", kMaxBytesVariable,
           kKeepStepsVariable, kMinFreeVariable}) {
    unsetenv(name);
  }
  pid_t daemon = 0;
  if (const int error = chdir("/") == 0 ? SpawnDaemon(command, daemon) : errno; error != 0) {
    errno = error;
    std::perror(command.front().c_str());
    _exit(kExitCannotRun);
  }
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(daemon, &status, 0));
  _exit(WIFEXITED(status) ? WEXITSTATUS(status) : kExitSignalBase + WTERMSIG(status));
}

std::string LastLine(const std::string& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 1024> tail{};
  const off_t start = std::max<off_t>(lseek(file.get(), 0, SEEK_END) - std::ssize(tail), 0);
  const ssize_t count = std::max<ssize_t>(pread(file.get(), tail.data(), tail.size(), start), 0);
  const std::string_view text =
      absl::StripTrailingAsciiWhitespace({tail.data(), static_cast<std::size_t>(count)});
  return std::string(text.substr(text.rfind('\n') + 1));
}

}  // namespace

absl::StatusOr<std::unique_ptr<PrivateDaemon>> PrivateDaemon::Start(const SocketPaths& paths) {
  const absl::StatusOr<std::string> program = FindProgram();
  if (!program.ok()) return program.status();
  if (access(program->c_str(), X_OK) != 0) {
    return absl::ErrnoToStatus(
        errno,
        absl::StrCat("Start tensortapd yourself, or set TENSORTAP_DAEMON to its path. Can't run ",
                     *program));
  }
  const absl::StatusOr<UniqueFd> log = OpenPrivateFile(paths.log());
  if (!log.ok()) return log.status();
  if (lseek(log->get(), 0, SEEK_END) > kMaxLogBytes && ftruncate(log->get(), 0) != 0) {
    return absl::ErrnoToStatus(errno, absl::StrCat("Can't empty ", paths.log()));
  }
  const pid_t intermediate = fork();
  if (intermediate < 0) return absl::ErrnoToStatus(errno, "Can't start tensortapd");
  if (intermediate == 0) {
    RunIntermediate({*program, "--private", "--socket", paths.rpc(), "--log-file", paths.log()},
                    log->get());
  }
  return std::make_unique<PrivateDaemon>(intermediate, *program, paths.log());
}

PrivateDaemon::PrivateDaemon(pid_t intermediate, std::string program, std::string log)
    : intermediate_(intermediate), program_(std::move(program)), log_(std::move(log)) {}

PrivateDaemon::~PrivateDaemon() {
  if (!intermediate_) return;
  kill(*intermediate_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(*intermediate_, nullptr, 0));
}

std::optional<absl::Status> PrivateDaemon::PollExit() {
  int status = 0;
  if (waitpid(*intermediate_, &status, WNOHANG) == 0) return std::nullopt;
  intermediate_.reset();
  const int code = WIFEXITED(status) ? WEXITSTATUS(status) : kExitSignalBase + WTERMSIG(status);
  if (code == 0 || code == kExitSocketTaken || code == kExitSignalBase + SIGKILL)
    return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrFormat("%s exited with status %d as it started. Its log %s ends: %s", program_, code,
                      log_, LastLine(log_)));
}

}  // namespace tensortap
