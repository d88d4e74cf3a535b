// One trainer, from its Attach to its last files. It knows no transport.
//
// Threading: every method may be called from any thread.
#ifndef TENSORTAP_DAEMON_SERVICE_ATTACHMENT_H_
#define TENSORTAP_DAEMON_SERVICE_ATTACHMENT_H_

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "daemon/ingest/producer.h"
#include "daemon/service/outbox.h"
#include "proto/rpc/daemon.pb.h"
#include "proto/unique_fd.h"

namespace tensortap {

// Producer::Attach, unless a test wants one that is slow or fails.
using ProducerFactory =
    std::function<absl::StatusOr<std::unique_ptr<Producer>>(ProducerOptions, UniqueFd)>;

class Attachment {
 public:
  explicit Attachment(v1::AttachRequest request);

  // Once. It may wait for the disk. The errors are the factory's, and Unavailable after Finish.
  absl::Status Attach(const ProducerFactory& factory, UniqueFd ring);

  // Writes the last files, which may take long, and then ends the notices. It may be repeated.
  void Finish();

  // Waits for one. Nothing comes back once Finish is done and all have been taken.
  std::optional<std::string> NextNotice() { return outbox_.Take(); }

  // Waits for neither Attach nor Finish.
  [[nodiscard]] v1::ProcessStatus Describe() const;

 private:
  enum class Phase : unsigned char { kAttaching, kAttached, kFinishing };

  const v1::AttachRequest request_;
  const std::string name_;  // For the log.
  Outbox outbox_;

  std::mutex slow_work_;  // Held through Attach and Finish.
  bool finished_ = false;
  // Set before the phase leaves kAttaching, and constant after that.
  std::unique_ptr<Producer> producer_;
  std::atomic<Phase> phase_ = Phase::kAttaching;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_SERVICE_ATTACHMENT_H_
