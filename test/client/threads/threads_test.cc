#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <climits>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "client/threads/helper_threads.h"
#include "client/threads/spare_cores.h"
#include "test/daemon/support/scratch_folder.h"

namespace tensortap {
namespace {

constinit HelperThreads with_helpers([] { return 2; });
constinit HelperThreads without_helpers([] { return 0; });

template <typename Visit>
void ForEachPart(HelperThreads& threads, std::int64_t begin, std::int64_t end, Visit visit) {
  const auto body = [](std::int64_t first, std::int64_t last, void* function) {
    for (; first < last; ++first) (*static_cast<Visit*>(function))(first);
  };
  threads.Run(begin, end, body, &visit);
}

bool VisitsEachPartOnce(HelperThreads& threads, int parts) {
  std::vector<int> visits(parts);
  ForEachPart(threads, 5, 5 + parts, [&](std::int64_t part) { ++visits[part - 5]; });
  return std::ranges::count(visits, 1) == parts;
}

int RunningHelpers() {
  int count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    count += name == "tensortap-read" ? 1 : 0;
  }
  return count;
}

TEST_CASE("Each part runs once, even while several threads ask for help") {
  std::atomic<int> failures = 0;
  const auto ask = [&] {
    for (int round = 0; round < 2000; ++round) {
      failures += VisitsEachPartOnce(with_helpers, round % 65) ? 0 : 1;
    }
  };
  std::thread other(ask);
  ask();
  other.join();
  CHECK(failures == 0);
}

TEST_CASE("Without a spare core, the caller does all the work") {
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<int> by_caller = 0;
  ForEachPart(without_helpers, 0, 64,
              [&](std::int64_t) { by_caller += std::this_thread::get_id() == caller ? 1 : 0; });
  CHECK(by_caller == 64);
}

TEST_CASE("A helper blocks signals, and ends when the work does") {
  const auto blocks_interrupts = [] {
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, nullptr, &mask);
    return sigismember(&mask, SIGINT) == 1;
  };
  const bool caller_blocked = blocks_interrupts();
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<int> helped = 0;
  std::atomic<int> blocked = 0;
  while (helped == 0) {
    ForEachPart(with_helpers, 0, 64, [&](std::int64_t) {
      if (std::this_thread::get_id() == caller) return std::this_thread::yield();
      ++helped;
      blocked += blocks_interrupts() ? 1 : 0;
    });
  }
  CHECK(blocked == helped);
  CHECK(blocks_interrupts() == caller_blocked);
  while (RunningHelpers() != 0) usleep(1000);
}

TEST_CASE("A child that is forked while helpers run doesn't wait for them") {
  static constinit std::atomic<int> spare = 2;
  static constinit HelperThreads threads([] { return spare.load(); });
  REQUIRE(VisitsEachPartOnce(threads, 64));
  spare = 0;  // ThreadSanitizer lets no such child start a thread.
  const pid_t child = fork();
  if (child == 0) _exit(VisitsEachPartOnce(threads, 64) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

TEST_CASE("A rank takes only its share of the idle cores") {
  CHECK(CoreCounts{.allowed = 2, .idle = 1, .local_ranks = 1}.Spare() == 1);
  CHECK(CoreCounts{.allowed = 2, .idle = 0, .local_ranks = 1}.Spare() == 0);
  CHECK(CoreCounts{.allowed = 8, .idle = 120, .local_ranks = 8}.Spare() == 0);
  CHECK(CoreCounts{.allowed = 64, .idle = 16, .local_ranks = 8}.Spare() == 2);
  CHECK(CoreCounts{.allowed = 0, .idle = 9, .local_ranks = 1}.Spare() == 0);
}

TEST_CASE("The quota is the smallest one of the process's cgroups and their ancestors") {
  const ScratchFolder root;
  const auto write = [&](const std::string& path, const std::string& text) {
    std::filesystem::create_directories((root.path() / path).parent_path());
    std::ofstream(root.path() / path) << text;
  };
  CHECK(CoresInQuota(root.path()) == INT_MAX);

  write("proc/self/cgroup", "0::/jobs/mine\n");
  write("sys/fs/cgroup/jobs/mine/cpu.max", "max 100000\n");
  CHECK(CoresInQuota(root.path()) == INT_MAX);
  write("sys/fs/cgroup/jobs/cpu.max", "650000 100000\n");
  CHECK(CoresInQuota(root.path()) == 6);

  // A container of version 1 sees its own group as the topmost folder.
  write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  CHECK(CoresInQuota(root.path()) == INT_MAX);
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "150000\n");
  CHECK(CoresInQuota(root.path()) == 1);

  CHECK(RunnableThreads(root.path()) == INT_MAX);
  write("proc/loadavg", "0.52 1.00 0.98 3/412 7781\n");
  CHECK(RunnableThreads(root.path()) == 3);
}

}  // namespace
}  // namespace tensortap
