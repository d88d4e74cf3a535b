#include "client/fork_guard.h"

#include <pthread.h>
#include <unistd.h>

#include <array>

namespace tensortap {
namespace {

// Lock-free, as another thread may be anywhere at the fork. A slot holds a descriptor plus one.
std::array<std::atomic<int>, 256> fds_to_close;

}  // namespace

std::atomic<std::uint32_t> ForkGuard::current_generation_;

ForkGuard::ForkGuard() : generation_(current_generation_.load()) {
  [[maybe_unused]] static const int kRegistered =
      pthread_atfork(nullptr, nullptr, AfterForkInChild);
}

void ForkGuard::CloseInChildren(std::initializer_list<int> fds) {
  for (const int fd : fds) {
    for (std::atomic<int>& slot : fds_to_close) {
      int empty = 0;
      if (slot.compare_exchange_strong(empty, fd + 1)) {
        slots_.push_back(&slot);
        break;
      }
    }
  }
}

void ForkGuard::Release() {
  for (std::atomic<int>* slot : slots_) slot->store(0);
  slots_.clear();
}

void ForkGuard::AfterForkInChild() {
  current_generation_.fetch_add(1);
  for (std::atomic<int>& slot : fds_to_close) {
    if (const int fd = slot.exchange(0) - 1; fd >= 0) close(fd);
  }
}

}  // namespace tensortap
