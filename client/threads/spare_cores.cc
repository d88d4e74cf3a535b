#include "client/threads/spare_cores.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <climits>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "common/libc/launcher_rank.h"
#include "common/libc/unique_fd.h"

namespace tensortap {
namespace {

// Returns an empty text if the file can't be read.
std::string ReadSmallFile(const std::string& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 4096> text{};
  const ssize_t size = file.get() < 0 ? 0 : read(file.get(), text.data(), text.size());
  return {text.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))};
}

// Returns the number that begins a text's word number `word`, or 0 if there is none.
std::int64_t NumberIn(std::string_view text, int word = 0) {
  for (; word > 0; --word) {
    const std::size_t space = text.find(' ');
    if (space == std::string_view::npos) return 0;
    text.remove_prefix(space + 1);
  }
  std::int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// A limit on any ancestor holds too. In a container, only the topmost folders may exist.
int CoresOfGroup(const std::string& mount, std::string_view group) {
  std::int64_t cores = INT_MAX;
  const auto limit = [&](std::int64_t quota, std::int64_t period) {
    if (quota > 0 && period > 0) cores = std::min(cores, quota / period);
  };
  for (;; group = group.substr(0, group.rfind('/'))) {
    const std::string folder = mount + std::string(group);
    const std::string version2 = ReadSmallFile(folder + "/cpu.max");
    limit(NumberIn(version2), NumberIn(version2, 1));
    limit(NumberIn(ReadSmallFile(folder + "/cpu.cfs_quota_us")),
          NumberIn(ReadSmallFile(folder + "/cpu.cfs_period_us")));
    if (group.find('/') == std::string_view::npos) return static_cast<int>(cores);
  }
}

int LocalRanks() {
  for (const char* name : {"LOCAL_WORLD_SIZE", "LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
                           "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE"}) {
    const char* const value = std::getenv(name);
    const std::int64_t ranks = value == nullptr ? 0 : NumberIn(value);
    if (ranks > 0) return static_cast<int>(std::min<std::int64_t>(ranks, INT_MAX));
  }
  return FindLauncherRank().world_size;
}

}  // namespace

int CoreCounts::Spare() const {
  return std::max(0, std::min((allowed / local_ranks) - 1, idle / local_ranks));
}

CoreCounts CountCores() {
  // These are not statics with guards, because a fork during their initialisation would hang the
  // child.
  static constinit std::atomic<int> quota = -1;
  static constinit std::atomic<int> online = 0;
  if (quota < 0) {
    online = static_cast<int>(std::max(0L, sysconf(_SC_NPROCESSORS_ONLN)));
    quota = CoresInQuota("");
  }
  cpu_set_t cores{};
  const int affinity = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
  return {.allowed = std::min<int>(affinity, quota),
          .idle = std::max(0, online - RunnableThreads("")),
          .local_ranks = LocalRanks()};
}

int CoresInQuota(const std::string& root) {
  const std::string lines = ReadSmallFile(root + "/proc/self/cgroup");
  int cores = INT_MAX;
  // A line is "number:controllers:group". Version 2 of cgroups names no controllers.
  for (std::string_view rest = lines; !rest.empty();) {
    std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    line.remove_prefix(line.find(':') + 1);
    const std::string controllers(line.substr(0, line.find(':')));
    if (controllers.empty() || ("," + controllers + ",").find(",cpu,") != std::string::npos) {
      const char* const mount = controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu";
      cores = std::min(cores, CoresOfGroup(root + mount, line.substr(line.find(':') + 1)));
    }
  }
  return cores;
}

int RunnableThreads(const std::string& root) {
  // The caller is itself runnable, so a count of 0 comes from a sandbox that doesn't keep one.
  const std::int64_t count = NumberIn(ReadSmallFile(root + "/proc/loadavg"), 3);
  return count > 0 ? static_cast<int>(count) : INT_MAX;
}

}  // namespace tensortap
