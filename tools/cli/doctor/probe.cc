// Runs the checks of tools/python/tensortap/_doctor, each group in a Python process of its own,
// since a framework or CANN may crash or hang as it loads.

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "common/base/user_text.h"
#include "tools/cli/doctor/checks.h"
#include "tools/cli/ui/command.h"

namespace tensortap {
namespace {

namespace fs = std::filesystem;

// The chosen Python may not have tensortap installed, so _doctor is imported from this package. The
// current folder is removed from sys.path, so that no file in it is imported.
constexpr char kBootstrap[] =
    "import sys; sys.path[:] = [sys.argv[1], *filter(None, sys.path)]; import _doctor; "
    "del sys.path[0]; _doctor.main(*sys.argv[1:])";
// A probe writes a line with this prefix before each risky action. If the probe dies, the last such
// line is reported as the failure.
constexpr std::string_view kProvisional = "? ";
constexpr std::chrono::milliseconds kPollInterval(5);
constexpr std::size_t kMaxQuotedBytes = 300;

std::atomic<int> caught_signal = 0;

// Delays SIGINT, SIGTERM and SIGHUP while it exists, so that temporary files are removed first.
class SignalDelay {
 public:
  SignalDelay() {
    for (auto& [number, handler] : handlers_) {
      handler = std::signal(number, [](int caught) { caught_signal = caught; });
      if (handler == SIG_IGN) std::signal(number, SIG_IGN);
    }
  }
  SignalDelay(const SignalDelay&) = delete;
  SignalDelay& operator=(const SignalDelay&) = delete;
  ~SignalDelay() {
    for (const auto& [number, handler] : handlers_) std::signal(number, handler);
    if (caught_signal != 0) raise(caught_signal);
  }

 private:
  std::array<std::pair<int, sighandler_t>, 3> handlers_ = {
      {{SIGINT, nullptr}, {SIGTERM, nullptr}, {SIGHUP, nullptr}}};
};

// A probe is not part of the user's job, so it gets its own daemon and none of the job's settings.
std::vector<std::string> ProbeEnvironment(const fs::path& folder) {
  std::vector<std::string> variables = {
      absl::StrCat("TENSORTAP_SOCKET=", (folder / "daemon.sock").string())};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    if (!variable.starts_with("TENSORTAP_") || variable.starts_with("TENSORTAP_DAEMON=") ||
        variable.starts_with("TENSORTAP_MSPROBE_ALIAS=")) {
      variables.emplace_back(variable);
    }
  }
  return variables;
}

absl::StatusOr<pid_t> Start(std::string_view name, const ProbeSettings& settings,
                            const fs::path& folder) {
  std::vector<std::string> command = {settings.python,
                                      "-c",
                                      kBootstrap,
                                      settings.package,
                                      std::string(name),
                                      folder,
                                      settings.uses_devices ? "devices" : "no-devices"};
  std::vector<std::string> variables = ProbeEnvironment(folder);
  const std::string log = folder / "log";
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, settings.python.c_str(), &files, nullptr,
                                 Pointers(command).data(), Pointers(variables).data());
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) return absl::ErrnoToStatus(error, absl::StrCat("Can't run ", settings.python));
  return child;
}

// Waits for the child, and returns a phrase that says how it ended.
std::string Await(pid_t child, double timeout_seconds) {
  const auto deadline =
      std::chrono::steady_clock::now() + std::chrono::duration<double>(timeout_seconds);
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (caught_signal != 0 || std::chrono::steady_clock::now() > deadline) {
      // The child is not waited for, because a process that is stuck in a driver may never end.
      kill(child, SIGKILL);
      return absl::StrFormat("did not end within %g s (see --timeout)", timeout_seconds);
    }
    std::this_thread::sleep_for(kPollInterval);
  }
  if (WIFSIGNALED(status)) return absl::StrCat("crashed (", strsignal(WTERMSIG(status)), ")");
  return absl::StrCat("ended the process with status ", WEXITSTATUS(status));
}

std::string LastOutput(const fs::path& log) {
  std::ifstream file(log);
  std::string last;
  for (std::string line; std::getline(file, line);) {
    if (!absl::StripAsciiWhitespace(line).empty()) last = absl::StripAsciiWhitespace(line);
  }
  return last.empty() ? "" : absl::StrCat(", after printing: ", Abbreviated(last, kMaxQuotedBytes));
}

std::vector<Finding> Probe(std::string_view name, const ProbeSettings& settings,
                           const fs::path& folder) {
  Finding unfinished = {
      std::string(name), Verdict::kFailed, absl::StrCat("Starting ", settings.python),
      "Set --python to the interpreter that runs your training, which must be CPython 3.10 to "
      "3.14."};
  const absl::StatusOr<pid_t> child = Start(name, settings, folder);
  if (!child.ok()) {
    unfinished.detail = child.status().message();
    return {unfinished};
  }
  const std::string end = Await(*child, settings.timeout_seconds);
  std::vector<Finding> findings;
  std::ifstream file(folder / "findings");
  for (std::string line; std::getline(file, line);) {
    if (line == "end") return findings;
    std::string_view json = line;
    const bool is_provisional = absl::ConsumePrefix(&json, kProvisional);
    if (std::optional<Finding> finding = ParseFinding(json)) {
      (is_provisional ? unfinished : findings.emplace_back()) = *std::move(finding);
    }
  }
  absl::StrAppend(&unfinished.detail, " ", end, LastOutput(folder / "log"));
  findings.push_back(unfinished);
  return findings;
}

}  // namespace

void RunProbe(std::string_view name, const ProbeSettings& settings, const FindingSink& report) {
  std::vector<Finding> findings;
  {
    const SignalDelay delay;
    std::signal(SIGCHLD, SIG_DFL);  // Ignoring SIGCHLD would discard the child's status.
    std::error_code error;
    const fs::path temporary = fs::temp_directory_path(error);
    std::string folder =
        fs::absolute(error ? "/tmp" : temporary, error) / "tensortap-doctor-XXXXXX";
    if (mkdtemp(folder.data()) == nullptr) {
      findings.push_back({std::string(name), Verdict::kFailed,
                          absl::StrCat("Can't make a temporary folder: ", std::strerror(errno)),
                          "Set TMPDIR to a folder that you can write to."});
    } else {
      findings = Probe(name, settings, folder);
      fs::remove_all(folder, error);
    }
  }
  for (Finding& finding : findings) report(std::move(finding));
}

}  // namespace tensortap
