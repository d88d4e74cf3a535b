// A RingMirror is the daemon's copy of a ring whose memory it can't share. The link's bytes go in
// as the trainer would have written them, so an ordinary Producer drains it and writes the same
// files.
//
// Threading: one caller at a time. `on_progress` runs on a thread that the mirror owns.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <thread>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/ring/ring_memory.h"
#include "proto/rpc/daemon.pb.h"

namespace tensortap {

class RingMirror {
 public:
  using ProgressListener = std::function<void(v1::RingProgress)>;

  // FailedPrecondition: no ring has that capacity, or there is no memory for it.
  static absl::StatusOr<std::unique_ptr<RingMirror>> Create(std::uint64_t capacity,
                                                            ProgressListener on_progress);

  RingMirror(std::unique_ptr<RingMemory> memory, ProgressListener on_progress);
  RingMirror(const RingMirror&) = delete;
  RingMirror& operator=(const RingMirror&) = delete;
  ~RingMirror();

  [[nodiscard]] int fd() const { return memory_->fd(); }

  // DataLoss: the bytes would overwrite some that are unread.
  absl::Status Append(const v1::RingBytes& bytes);

 private:
  void ReportProgress(const std::stop_token& stop) const;

  const std::unique_ptr<RingMemory> memory_;
  const ProgressListener on_progress_;
  std::uint64_t received_ = 0;
  std::jthread reporter_;  // The thread is declared last, since it uses the other members.
};

}  // namespace tensortap
