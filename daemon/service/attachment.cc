#include "daemon/service/attachment.h"

#include <fcntl.h>

#include <chrono>
#include <cstdint>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "daemon/service/log.h"

namespace tensortap {

Attachment::Attachment(v1::AttachRequest::Open request, OnFlight on_flight)
    : request_(std::move(request)),
      on_flight_(std::move(on_flight)),
      gates_(request_.config(), outbox_) {
  if (request_.has_resumption()) gates_.Resume(request_.resumption());
}

absl::Status Attachment::Attach(const ProducerFactory& factory, OfferedRing offer) {
  const std::lock_guard lock(slow_work_);
  if (finished_) return absl::UnavailableError("The daemon is stopping.");
  UniqueFd& ring = offer.ring;
  if (!ring.valid()) {
    absl::StatusOr<std::unique_ptr<RingMirror>> mirror = RingMirror::Create(
        request_.streamed_capacity(),
        [this](v1::RingProgress progress) { outbox_.PostProgress(std::move(progress)); });
    if (!mirror.ok()) return mirror.status();
    mirror_ = *std::move(mirror);
    ring.Reset(fcntl(mirror_->fd(), F_DUPFD_CLOEXEC, 0));
  }
  const v1::Trainer& trainer = request_.trainer();
  const v1::OutputLimits& limits = request_.limits();
  ProducerOptions options{
      .config = request_.config(),
      .trainer = trainer,
      .notify = [this](std::string notice) { outbox_.PostNotice(std::move(notice)); },
      .on_flight = [this](const v1::FlightWrite& write) { Relay(write); },
      .limits = {.max_bytes = limits.max_bytes(), .keep_steps = limits.keep_steps()},
      .umask = request_.umask(),
      .replay_log = std::move(offer.replay_log),
      .resumes = request_.has_resumption()};
  if (limits.has_min_free_bytes()) options.limits.min_free_bytes = limits.min_free_bytes();
  for (const v1::GateOrder& gate : request_.resumption().gates()) {
    if (gate.slot() < kGateSlots && options.later_configs.size() < kGateSlots) {
      options.later_configs[gate.generation()] = gate.config();
    }
  }
  absl::StatusOr<std::unique_ptr<Producer>> producer = factory(std::move(options), std::move(ring));
  if (!producer.ok()) return producer.status();
  producer_ = *std::move(producer);
  phase_ = Phase::kAttached;

  const std::string job = JobName(trainer, trainer.has_rank());
  const std::string& path = request_.config().dump_path();
  LogInfo("attached",
          absl::StrFormat("%s process %d of job %s, %s: %s",
                          request_.has_resumption() ? "Resumed" : "Attached", trainer.pid(), job,
                          request_.config().idle() ? "idle" : "dumping to " + path,
                          absl::StrJoin(trainer.command_line(), " ")),
          {{"job", job}, {"pid", trainer.pid()}, {"dump_path", path}});
  return absl::OkStatus();
}

void Attachment::Relay(const v1::FlightWrite& write) {
  std::erase_if(relays_, [](const std::future<void>& relay) {
    return relay.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  try {
    if (on_flight_)
      relays_.push_back(std::async(std::launch::async, on_flight_, std::ref(*this), write));
  } catch (const std::system_error&) {  // No thread could be started.
    outbox_.PostFlightWrite(write);
  }
}

// The change gets a thread of its own, because it waits for receipts that come through Take.
void Attachment::BeginChange(const v1::OwnChange& change) {
  const std::lock_guard lock(slow_work_);
  if (finished_) return;
  if (change_.valid()) change_.wait();
  try {
    change_ = std::async(std::launch::async, [this, change] {
      AnswerChange(change, gates_.ChangeNow(change, *producer_));
    });
  } catch (const std::system_error&) {
    AnswerChange(change, absl::ResourceExhaustedError("The daemon can't start another thread."));
  }
}

void Attachment::AnswerChange(const v1::OwnChange& change, const absl::Status& outcome) {
  v1::OwnChangeResult result;
  result.set_serial(change.serial());
  result.set_error(outcome.message());
  outbox_.PostChangeResult(std::move(result));
}

absl::Status Attachment::Take(const v1::AttachRequest& request) {
  if (request.has_receipt()) gates_.TakeReceipt(request.receipt());
  if (request.has_change()) BeginChange(request.change());
  if (request.has_bytes() && mirror_ != nullptr) return mirror_->Append(request.bytes());
  return absl::OkStatus();
}

void Attachment::Finish() {
  const std::lock_guard lock(slow_work_);
  if (std::exchange(finished_, true)) return;
  if (producer_ != nullptr) {
    phase_ = Phase::kFinishing;
    if (change_.valid()) change_.wait();
    producer_->Finish();
    relays_.clear();  // Destroying a future waits for its relay.
    phase_ = Phase::kFinished;
    const v1::ProcessStatus last = producer_->Status(0);
    const std::int64_t pid = request_.trainer().pid();
    const std::string name = absl::StrCat("process ", pid, " of job ", last.job());
    LogInfo("finished",
            absl::StrFormat("Finished %s: %d records written, %d dropped.", name,
                            last.records_written(), last.records_dropped()),
            {{"job", last.job()},
             {"pid", pid},
             {"records_written", static_cast<std::int64_t>(last.records_written())},
             {"records_dropped", static_cast<std::int64_t>(last.records_dropped())}});
    if (!last.problem().empty()) {
      LogWarning("problem", absl::StrCat("There was a problem with ", name, ": ", last.problem()),
                 {{"job", last.job()}, {"pid", pid}});
    }
  }
  outbox_.Close();
}

v1::ProcessStatus Attachment::Describe(std::size_t history) const {
  const Phase phase = phase_;
  const v1::Trainer& trainer = request_.trainer();
  v1::ProcessStatus status;
  if (phase == Phase::kAttaching) {
    status.set_state(v1::ProcessStatus::STATE_ATTACHING);
    status.set_job(JobName(trainer, trainer.has_rank()));
    if (trainer.has_rank()) status.set_rank(trainer.rank());
    status.set_world_size(trainer.world_size());
  } else {
    status = producer_->Status(history);
  }
  if (phase == Phase::kFinishing) status.set_state(v1::ProcessStatus::STATE_FINISHING);
  if (phase == Phase::kFinished && status.state() != v1::ProcessStatus::STATE_EXITED) {
    status.set_state(v1::ProcessStatus::STATE_DIED);
  }
  *status.mutable_trainer() = trainer;
  status.set_is_streamed(request_.has_streamed_capacity());
  gates_.Describe(status);
  return status;
}

Producer* Attachment::producer() const {
  return phase_ == Phase::kAttached ? producer_.get() : nullptr;
}

}  // namespace tensortap
