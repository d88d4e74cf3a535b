// Keeps a forked child, such as a DataLoader worker, away from its parent's sessions.
#ifndef TENSORTAP_CLIENT_FORK_GUARD_H_
#define TENSORTAP_CLIENT_FORK_GUARD_H_

#include <atomic>
#include <cstdint>
#include <initializer_list>
#include <vector>

namespace tensortap {

class ForkGuard {
 public:
  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard() { Release(); }

  // Has each child close these at once. Call Release before closing them here.
  void CloseInChildren(std::initializer_list<int> fds);
  void Release();

  // Whether this process was forked from the one that made the guard.
  [[nodiscard]] bool in_child() const {
    return generation_ != current_generation_.load(std::memory_order_relaxed);
  }

 private:
  static void AfterForkInChild();

  static std::atomic<std::uint32_t> current_generation_;
  std::uint32_t generation_;
  std::vector<std::atomic<int>*> slots_;
};

}  // namespace tensortap

#endif  // TENSORTAP_CLIENT_FORK_GUARD_H_
