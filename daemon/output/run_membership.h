// Shows other machines that one process of a run is alive, for as long as this object lives. A
// thread updates the modification time of a file, which needs no locks and stops when the daemon is
// killed.
//
// Threading: one caller at a time.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "common/formats/runs/run_folder.h"
#include "common/libc/unique_fd.h"

namespace tensortap {

class RunMembership {
 public:
  // The run must have that rank already.
  static absl::StatusOr<std::unique_ptr<RunMembership>> Start(RunFolder run, std::string rank_name);

  RunMembership(RunFolder run, std::string rank_name, UniqueFd heartbeat_file);
  RunMembership(const RunMembership&) = delete;
  RunMembership& operator=(const RunMembership&) = delete;
  ~RunMembership();

  // Tells other machines that the trainer is gone, so that a rerun waits for this run's last files
  // instead of being diverted.
  void AnnounceLeaving();

  [[nodiscard]] const RunFolder& run() const { return run_; }
  [[nodiscard]] const std::string& rank_name() const { return rank_name_; }

 private:
  void SendHeartbeats(const std::stop_token& stop);

  const RunFolder run_;
  const std::string rank_name_;
  bool is_leaving_ = false;

  std::mutex mutex_;
  UniqueFd heartbeat_file_;  // mutex_ guards this descriptor.
  std::condition_variable_any stopped_;
  std::jthread thread_;  // It comes last, so that it starts when all else is ready.
};

}  // namespace tensortap
