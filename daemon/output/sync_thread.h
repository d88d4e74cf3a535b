// Syncs one producer's changes to the disk, on a thread of its own so that no step waits for it.
//
// Requests that come while the disk is busy are merged, so a slow disk gets fewer and larger ones.
//
// Threading: one caller at a time.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <stop_token>
#include <thread>

#include "absl/status/status.h"
#include "common/files/unsynced_paths.h"

namespace tensortap {

class SyncThread {
 public:
  // Requests are numbered from 1.
  struct Progress {
    std::uint64_t last_done = 0;
    // If `error` is not OK, any request from first_failed to last_failed may have failed.
    absl::Status error;
    std::uint64_t first_failed = 0;
    std::uint64_t last_failed = 0;
  };

  SyncThread();

  // Takes the paths over, and returns at once.
  void Request(UnsyncedPaths& paths);
  [[nodiscard]] std::uint64_t next_request() const { return last_requested_ + 1; }

  // Each error is reported once.
  Progress TakeProgress();

  // Waits until all requests are done, and returns false if the deadline comes first.
  bool Await(std::chrono::steady_clock::time_point deadline);

 private:
  void Run(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  UnsyncedPaths requested_;
  std::uint64_t last_requested_ = 0;  // The sync thread only reads it.
  Progress progress_;

  // The thread comes last, so that it starts when all else is ready. Destroying it waits for all
  // requests.
  std::jthread thread_;
};

}  // namespace tensortap
