// One trainer, from its Attach to its last files. It knows no transport.
//
// Threading: every method may be called from any thread, but Take from one at a time.
#ifndef TENSORTAP_DAEMON_SERVICE_ATTACHMENT_H_
#define TENSORTAP_DAEMON_SERVICE_ATTACHMENT_H_

#include <atomic>
#include <cstddef>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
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

// Producer::Attach with the daemon's settings, unless a test wants one that is slow or fails.
using ProducerFactory =
    std::function<absl::StatusOr<std::unique_ptr<Producer>>(ProducerOptions, UniqueFd)>;

class Attachment {
 public:
  // It runs on a thread of its own, for each cause that the trainer's flight recorder sees.
  using OnFlight = std::function<void(Attachment&, v1::FlightWrite)>;

  explicit Attachment(v1::AttachRequest::Open request, OnFlight on_flight = {});
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  ~Attachment() { Finish(); }

  // Once. The ring is invalid if its bytes will be streamed. It may wait for the disk. The errors
  // are the factory's and the mirror's, and Unavailable after Finish.
  absl::Status Attach(const ProducerFactory& factory, OfferedRing offer);

  // For the link's later requests. After an error, the link is to be dropped.
  absl::Status Take(const v1::AttachRequest& request);

  // Writes the last files, which may take long, and then ends the events. It may be repeated.
  void Finish();

  // Waits for one. Nothing comes back once Finish is done and all have been taken.
  std::optional<v1::AttachEvent> NextEvent() { return outbox_.Take(); }

  // Has the link tell the user.
  void Tell(v1::FlightWrite write) { outbox_.PostFlightWrite(std::move(write)); }
  void Say(std::string notice) { outbox_.PostNotice(std::move(notice)); }

  // Waits for neither Attach nor Finish.
  [[nodiscard]] v1::ProcessStatus Describe(std::size_t history) const;

  // Null unless the trainer is attached and not yet leaving. It lasts as long as the attachment.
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

  const v1::AttachRequest::Open request_;
  const OnFlight on_flight_;
  std::vector<std::future<void>> relays_;  // The producer's thread has them until it ends.
  Outbox outbox_;
  GateSwitch gates_;

  std::mutex slow_work_;  // Held through Attach and Finish.
  bool finished_ = false;
  // These two are set before the phase leaves kAttaching, and are constant after that.
  std::unique_ptr<RingMirror> mirror_;
  std::unique_ptr<Producer> producer_;
  std::atomic<Phase> phase_ = Phase::kAttaching;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_SERVICE_ATTACHMENT_H_
