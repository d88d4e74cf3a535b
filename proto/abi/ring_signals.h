// The futex calls with which a trainer and its daemon wake each other.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <climits>
#include <cstdint>
#include <ctime>

#include "proto/abi/ring_layout.h"

namespace tensortap {

// Sleeps while `word` holds `seen`, for at most `timeout`. It may return early.
inline void FutexWait(std::atomic<std::uint32_t>& word, std::uint32_t seen,
                      std::chrono::nanoseconds timeout) {
  const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(timeout);
  const timespec limit{.tv_sec = seconds.count(), .tv_nsec = (timeout - seconds).count()};
  syscall(SYS_futex, &word, FUTEX_WAIT, seen, &limit, nullptr, 0);
}

inline void FutexWakeAll(std::atomic<std::uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

inline void RingDoorbell(RingHeader& header) {
  header.doorbell.fetch_add(1);
  FutexWakeAll(header.doorbell);
}

inline void AnnounceProgress(RingHeader& header) {
  header.progress.fetch_add(1);
  if (header.producer_waiting.load() != 0) FutexWakeAll(header.progress);
}

inline void AnnounceConsumerState(RingHeader& header, ConsumerState state) {
  header.consumer_state.store(state);
  AnnounceProgress(header);
}

}  // namespace tensortap
