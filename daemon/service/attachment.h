// An Attachment serves one trainer, from its Attach call until its last files are written. It is
// independent of gRPC.
//
// Threading: every method may be called from any thread, but Take from one at a time.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/libc/unique_fd.h"
#include "common/net/ring_handover.h"
#include "daemon/service/gate_switch.h"
#include "daemon/service/outbox.h"
#include "daemon/service/ring_mirror.h"
#include "daemon/session/producer.h"
#include "proto/rpc/daemon.pb.h"

namespace tensortap {

// The factory is Producer::Attach with the daemon's settings, except in tests that need a slow or
// failing one.
using ProducerFactory =
    std::function<absl::StatusOr<std::unique_ptr<Producer>>(ProducerOptions, UniqueFd)>;

class Attachment {
 public:
  // The callback runs on a thread of its own, once for each cause that the trainer's flight
  // recorder sees.
  using OnFlight = std::function<void(Attachment&, v1::FlightWrite)>;

  explicit Attachment(v1::AttachRequest::Open request, OnFlight on_flight = {});
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  ~Attachment() { Finish(); }

  // Call this once. It may wait for the disk. The offered ring is invalid if its bytes will be
  // streamed. Returns the errors of the factory and of RingMirror, or Unavailable after Finish.
  absl::Status Attach(const ProducerFactory& factory, OfferedRing offer);

  // Handles one of the link's later requests. After an error, the caller must drop the link.
  absl::Status Take(const v1::AttachRequest& request);

  void AnswerChange(const v1::OwnChange& change, const absl::Status& outcome);

  // Writes the last files, which may take long, and then ends the events. It may be called again.
  void Finish();

  // The outbox has the events for the link. Finish closes it.
  Outbox& outbox() { return outbox_; }

  // Returns the trainer's status, without waiting for Attach or Finish.
  [[nodiscard]] v1::ProcessStatus Describe(std::size_t history) const;

  // Returns null unless the trainer is attached and not yet leaving. The producer lives as long as
  // the attachment.
  [[nodiscard]] Producer* producer() const;
  GateSwitch& gates() { return gates_; }

  // A monitor has an attachment of its own, beside any that dumps the same process.
  [[nodiscard]] bool is_monitor() const {
    return request_.config().task() == v1::Config::TASK_MONITOR;
  }
  [[nodiscard]] const v1::Trainer& trainer() const { return request_.trainer(); }

 private:
  enum class Phase : unsigned char { kAttaching, kAttached, kFinishing, kFinished };

  void Relay(const v1::FlightWrite& write);
  void BeginChange(const v1::OwnChange& change);

  const v1::AttachRequest::Open request_;
  const OnFlight on_flight_;
  std::vector<std::future<void>> relays_;  // Only the producer's thread uses these until it ends.
  Outbox outbox_;
  GateSwitch gates_;

  std::mutex slow_work_;  // This mutex is held throughout Attach, BeginChange and Finish.
  bool finished_ = false;
  std::future<void> change_;  // This is the latest change that the trainer asked for.
  // These two are set before the phase leaves kAttaching, and are constant after that.
  std::unique_ptr<RingMirror> mirror_;
  std::unique_ptr<Producer> producer_;
  std::atomic<Phase> phase_ = Phase::kAttaching;
};

}  // namespace tensortap
