#include "client/fork_guard.h"

#include <pthread.h>

namespace tensortap {
namespace {

constinit std::mutex fork_mutex;

}  // namespace

std::atomic<std::uint32_t> ForkGuard::current_generation_;

ForkGuard::ForkGuard() : generation_(current_generation_.load()) { WatchForks(); }

std::unique_lock<std::mutex> ForkGuard::PostponeForks() {
  WatchForks();
  return std::unique_lock(fork_mutex);
}

void ForkGuard::WatchForks() {
  [[maybe_unused]] static const int kRegistered =
      pthread_atfork([] { fork_mutex.lock(); }, [] { fork_mutex.unlock(); },
                     [] {
                       current_generation_.fetch_add(1);
                       fork_mutex.unlock();
                     });
}

}  // namespace tensortap
