#include "common/host/process_id.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <system_error>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace tensortap {
namespace {

// These are positions in /proc/<pid>/stat, counted from the field after the command; see proc(5).
constexpr std::size_t kStateField = 0;
constexpr std::size_t kStartTimeField = 19;

std::string ReadUntil(const std::string& path, char end) {
  std::string text;
  std::ifstream file(path);
  std::getline(file, text, end);
  return text;
}

bool HasOwnProc() {
  std::error_code error;
  return std::filesystem::read_symlink("/proc/self", error).native() == absl::StrCat(getpid());
}

// Returns nothing for a process that has ended, even if its parent has yet to wait for it.
std::optional<std::uint64_t> StartTicks(std::int64_t pid) {
  const std::string text = ReadUntil(absl::StrCat("/proc/", pid, "/stat"), '\0');
  const std::string after_name = text.substr(text.rfind(')') + 1);
  const std::vector<std::string_view> fields = absl::StrSplit(after_name, ' ', absl::SkipEmpty());
  std::uint64_t ticks = 0;
  if (fields.size() <= kStartTimeField || fields[kStateField] == "Z" ||
      !absl::SimpleAtoi(fields[kStartTimeField], &ticks)) {
    return std::nullopt;
  }
  return ticks;
}

}  // namespace

std::string ThisMachineId() { return ReadUntil("/proc/sys/kernel/random/boot_id", '\n'); }

std::uint64_t OwnNamespace(std::string_view kind) {
  struct stat info{};
  return stat(absl::StrCat("/proc/self/ns/", kind).c_str(), &info) == 0 ? info.st_ino : 0;
}

v1::ProcessId IdentifyProcess(pid_t pid) {
  v1::ProcessId process;
  const std::optional<std::uint64_t> ticks = StartTicks(pid);
  if (!ticks || !HasOwnProc()) return process;
  process.set_machine(ThisMachineId());
  process.set_pid_namespace(OwnNamespace("pid"));
  process.set_pid(pid);
  process.set_start_ticks(*ticks);
  return process;
}

std::optional<bool> IsRunning(const v1::ProcessId& process) {
  if (process.machine().empty() || process.machine() != ThisMachineId() ||
      process.pid_namespace() != OwnNamespace("pid") || !HasOwnProc()) {
    return std::nullopt;
  }
  return StartTicks(process.pid()) == process.start_ticks();
}

std::chrono::milliseconds ProcessAge(const v1::ProcessId& process) {
  timespec now{};
  if (process.pid() == 0 || clock_gettime(CLOCK_BOOTTIME, &now) != 0) return {};
  // The kernel rounds the start down to a whole tick.
  const std::int64_t started =
      static_cast<std::int64_t>(process.start_ticks() + 1) * 1000 / sysconf(_SC_CLK_TCK);
  return std::chrono::milliseconds(
      std::max<std::int64_t>((now.tv_sec * 1000) + (now.tv_nsec / 1'000'000) - started, 0));
}

}  // namespace tensortap
