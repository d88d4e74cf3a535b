// Shares the parts of a large tensor with a few threads of our own, while cores are spare.
//
// The training state is read in bursts. A helper starts with a burst and ends a millisecond after
// it, so the script meets no thread of ours the rest of the time. Helpers block every signal, take
// no lock and allocate nothing. The caller works too, and waits only for parts that a helper has
// begun, so a helper that starts late or was lost in a fork delays nobody.
//
// Threading: any thread may call Run, but only one at a time is helped.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <cstdint>

namespace tensortap {

// A helper may outlive the call that started it, so an instance must never be destroyed.
class HelperThreads {
 public:
  // More threads than this gain little, because they share the memory's bandwidth.
  static constexpr int kMaxHelpers = 3;
  using Body = void (*)(std::int64_t begin, std::int64_t end, void* context);

  // `spare_cores` is asked at the start of each burst.
  constexpr explicit HelperThreads(int (*spare_cores)()) : spare_cores_(spare_cores) {}

  // Calls `body` once for each part from `begin` to `end`, and returns when all have returned.
  void Run(std::int64_t begin, std::int64_t end, Body body, void* context);

 private:
  using Clock = std::chrono::steady_clock;

  void StartHelpers();
  void Help();
  // Returns false if no part is left to begin.
  bool RunOnePart();

  int (*spare_cores_)();
  std::atomic<int> helpers_ = 0;
  std::atomic<bool> in_use_ = false;

  // The thread that set `in_use_` writes these. A helper reads them only while it holds a part.
  pid_t process_ = 0;
  Clock::time_point next_start_;
  std::int64_t begin_ = 0;
  Body body_ = nullptr;
  void* context_ = nullptr;

  std::atomic<std::int64_t> unclaimed_ = 0;
  std::atomic<std::int64_t> unfinished_ = 0;
};

// This is a tt_parallel_for that uses the process's spare cores.
std::int32_t RunOnSpareCores(std::int64_t begin, std::int64_t end, std::int64_t grain,
                             HelperThreads::Body body, void* context);

}  // namespace tensortap
