// Keeps a forked child, such as a DataLoader worker, away from its parent's sessions.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

namespace tensortap {

class ForkGuard {
 public:
  ForkGuard();

  // Other threads wait in fork() until the lock is released.
  [[nodiscard]] static std::unique_lock<std::mutex> PostponeForks();

  // Returns whether this process was forked from the one that made the guard.
  [[nodiscard]] bool in_child() const {
    return generation_ != current_generation_.load(std::memory_order_relaxed);
  }

 private:
  static void WatchForks();

  static std::atomic<std::uint32_t> current_generation_;
  std::uint32_t generation_;
};

}  // namespace tensortap
