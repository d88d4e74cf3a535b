#include "daemon/service/attachment.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "daemon/service/log.h"

namespace tensortap {
namespace {

std::string NameOf(const v1::Trainer& trainer) {
  return absl::StrCat("process ", trainer.pid(), trainer.job().empty() ? "" : " of job ",
                      trainer.job());
}

void CopyStatus(const ProducerStatus& from, v1::ProcessStatus& to) {
  to.set_state(from.recording ? v1::ProcessStatus::STATE_RECORDING : v1::ProcessStatus::STATE_IDLE);
  if (from.rank) to.set_rank(*from.rank);
  to.set_step(from.step);
  to.set_last_call(from.last_call);
  to.set_calls(from.calls);
  to.set_records_written(from.records_written);
  to.set_records_dropped(from.records_dropped);
  to.set_ring_fill(from.ring_fill);
  to.set_problem(from.problem);
}

}  // namespace

Attachment::Attachment(v1::AttachRequest request)
    : request_(std::move(request)), name_(NameOf(request_.trainer())) {}

absl::Status Attachment::Attach(const ProducerFactory& factory, UniqueFd ring) {
  const std::lock_guard lock(slow_work_);
  if (finished_) return absl::UnavailableError("It is stopping.");
  const v1::Trainer& trainer = request_.trainer();
  ProducerOptions options;
  options.config = request_.config();
  options.framework = trainer.framework();
  options.job = trainer.job();
  options.pid = trainer.pid();
  options.notify = [this](std::string notice) { outbox_.Post(std::move(notice)); };

  absl::StatusOr<std::unique_ptr<Producer>> producer = factory(std::move(options), std::move(ring));
  if (!producer.ok()) return producer.status();
  producer_ = *std::move(producer);
  phase_ = Phase::kAttached;
  LogInfo(absl::StrFormat("Attached %s, dumping to %s: %s", name_, request_.config().dump_path(),
                          absl::StrJoin(trainer.command_line(), " ")));
  return absl::OkStatus();
}

void Attachment::Finish() {
  const std::lock_guard lock(slow_work_);
  if (std::exchange(finished_, true)) return;
  if (producer_ != nullptr) {
    phase_ = Phase::kFinishing;
    producer_->Finish();
    const ProducerStatus last = producer_->Status();
    LogInfo(absl::StrFormat("Finished %s: %d records written, %d dropped.", name_,
                            last.records_written, last.records_dropped));
    if (!last.problem.empty()) LogWarning(absl::StrCat("Problem of ", name_, ": ", last.problem));
  }
  outbox_.Close();
}

v1::ProcessStatus Attachment::Describe() const {
  v1::ProcessStatus status;
  *status.mutable_trainer() = request_.trainer();
  status.set_task(request_.config().task());
  status.set_level(request_.config().level());
  status.set_dump_path(request_.config().dump_path());
  const Phase phase = phase_;
  if (phase == Phase::kAttaching) {
    status.set_state(v1::ProcessStatus::STATE_ATTACHING);
    return status;
  }
  CopyStatus(producer_->Status(), status);
  if (phase == Phase::kFinishing) status.set_state(v1::ProcessStatus::STATE_FINISHING);
  return status;
}

}  // namespace tensortap
