// The attachments that a daemon serves.
//
// Threading: every method may be called from any thread. The lock is never held while an attachment
// works, so a slow one delays no other.
#ifndef TENSORTAP_DAEMON_SERVICE_ROSTER_H_
#define TENSORTAP_DAEMON_SERVICE_ROSTER_H_

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/status.h"
#include "daemon/service/attachment.h"
#include "proto/rpc/daemon.pb.h"

namespace tensortap {

class Roster {
 public:
  explicit Roster(std::size_t capacity) : capacity_(capacity) {}

  // ResourceExhausted: it is full. Unavailable: FinishAll has been called.
  absl::Status Add(std::shared_ptr<Attachment> attachment);
  void Remove(const std::shared_ptr<Attachment>& attachment);

  [[nodiscard]] bool empty() const;

  // By job, rank and pid.
  [[nodiscard]] std::vector<v1::ProcessStatus> Describe() const;

  // Finishes the attachments side by side, and admits no more.
  void FinishAll();

 private:
  [[nodiscard]] std::vector<std::shared_ptr<Attachment>> Snapshot() const;

  const std::size_t capacity_;

  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Attachment>> attachments_;
  bool closed_ = false;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_SERVICE_ROSTER_H_
