// How a RingSession holds steps back under the task flight, and what makes it write them.
#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "common/formats/reports/flight.h"
#include "daemon/session/ring_session.h"

namespace tensortap {
namespace {

using Cause = v1::FlightCause;

constexpr std::size_t kCausesRemembered = 16;

absl::Status NoRoom() { return absl::ResourceExhaustedError("--max-bytes leaves too little room"); }

}  // namespace

std::uint64_t RingSession::BytesToHold(std::int64_t step) {
  // A slower rank opens the step in question only after it has been asked for it.
  if (awaited_cause_ && step > awaited_cause_->step()) awaited_cause_.reset();
  return is_flying() ? std::max<std::uint64_t>(config_->config.flight().max_bytes(), 1) : 0;
}

void RingSession::HoldEndedStep(const v1::StepSummary& summary) {
  const v1::Config::Flight& settings = config_->config.flight();
  run_.watch.EndStep(summary, settings.spike_factor());
  FlightWindow::Step step{.number = step_number_, .rank = step_rank_};
  if (step_->output().is_held()) {
    step.config = config_;
    step.selection = selection_;
    step.recorder = std::move(step_);
  }
  window_.Add(std::move(step));
  if (std::string spare = window_.Trim(settings, 0); !spare.empty()) {
    remains_.buffer = std::move(spare);
  }
}

void RingSession::TendFlight() {
  if (is_replaying_) return;
  if (const std::optional<AnomalyWatch::Anomaly> anomaly = run_.watch.Take()) {
    Cause cause = NewFlightCause(anomaly->kind, anomaly->text);
    cause.set_step(anomaly->step);
    cause.set_call(anomaly->call);
    RaiseAlarm(std::move(cause));
  }
  if (awaited_cause_ && holds_open_step()) {
    WriteOpenStep(*awaited_cause_).IgnoreError();
    syncer_.SyncChanges();
  }
  if (holds_open_step()) {
    window_.Trim(config_->config.flight(), step_->output().journal().memory_bytes());
  }
}

void RingSession::WatchForHang() {
  if (!is_flying() || !has_opened_a_step_ || has_said_goodbye_) return;
  const std::uint64_t progress =
      ring_.position() + static_cast<std::uint64_t>(ring_.header().current_step.load());
  if (const std::optional<double> seconds =
          hang_.Check(HangWatch::Clock::now(), progress, config_->config.flight().hang_seconds())) {
    RaiseAlarmHere(Cause::KIND_HANG, absl::StrFormat("nothing was called for %.0f s", *seconds));
  }
}

void RingSession::NoteEarlyEnd(std::string_view sentence) {
  // A job that stops itself on a NaN has been reported already.
  const bool is_unreported = step_ ? holds_open_step() : window_.steps_held() != 0;
  if (!is_flying() || is_replaying_ || !is_unreported) return;
  RaiseAlarmHere(Cause::KIND_DEATH,
                 absl::StrCat("work was cut short (", absl::StripSuffix(sentence, "."), ")"));
}

void RingSession::RaiseAlarmHere(Cause::Kind kind, std::string_view text) {
  Cause cause = NewFlightCause(kind, text);
  cause.set_step(step_number_);
  if (const std::string_view quoted = run_.tally.last_call; !quoted.empty()) {
    cause.set_call(quoted.substr(1, quoted.size() - 2));
  }
  RaiseAlarm(std::move(cause));
}

void RingSession::RaiseAlarm(Cause cause) {
  if (identity_.rank != kNoRank) cause.set_rank(identity_.rank);
  cause.set_host(options_.trainer.host());
  const v1::FlightWrite write = WriteFlight(cause, 0);
  if (options_.on_flight) options_.on_flight(write);
}

v1::FlightWrite RingSession::WriteFlight(const Cause& cause, std::uint32_t last_steps) {
  const auto has_cause = [&](const v1::FlightWrite& each) {
    return each.cause().id() == cause.id();
  };
  if (const auto known = std::ranges::find_if(flight_writes_, has_cause);
      known != flight_writes_.end()) {
    return *known;
  }
  run_.watch.Expect(cause.kind());
  if (cause.kind() == Cause::KIND_HANG) hang_.Expect();
  if (cause.has_step() && cause.step() > step_number_) awaited_cause_ = cause;

  v1::FlightWrite write;
  *write.mutable_cause() = cause;
  if (identity_.rank != kNoRank) write.set_rank(identity_.rank);
  absl::Status status;
  const auto count = [&](std::int64_t step, const absl::Status& written) {
    if (written.ok()) write.add_steps(step);
    status.Update(written);
  };
  const std::size_t steps = FitHeldSteps(StepsToWrite(last_steps, status), cause, status);
  for (FlightWindow::Step& step : window_.Newest(steps)) {
    count(step.number, WriteHeldStep(step, cause));
  }
  if (step_ && is_flying()) count(step_number_, WriteOpenStep(cause));
  // The machine may be about to be reset, as after a hang.
  syncer_.SyncChanges();
  if (!status.ok()) {
    write.set_error(absl::StrCat("Not all steps could be written: ", status.message(), "."));
  } else if (write.steps().empty() && !is_flying()) {
    write.set_error("It holds no step, as it isn't recording under the task flight.");
  }
  if (!write.steps().empty()) write.set_dump_path(flight_path_);

  if (flight_writes_.size() == kCausesRemembered) flight_writes_.pop_front();
  flight_writes_.push_back(write);
  if (!write.steps().empty()) {
    board_.Update([&](v1::ProcessStatus& own) {
      own.mutable_flight()->set_writes(own.flight().writes() + 1);
      *own.mutable_flight()->mutable_last_write() = write;
    });
  }
  UpdateStatus();
  return write;
}

std::size_t RingSession::StepsToWrite(std::uint32_t wanted, absl::Status& status) {
  const std::size_t open_steps = step_ && is_flying() ? 1 : 0;
  std::size_t count = wanted == 0 ? window_.size() : std::min<std::size_t>(wanted, window_.size());
  if (budget_.keep_steps() != 0) count = std::min(count, budget_.keep_steps() - open_steps);
  const std::size_t fitting = window_.CountFitting(budget_.room(), open_steps);
  if (fitting < count) status.Update(NoRoom());
  return std::min(fitting, count);
}

absl::Status RingSession::WriteHeldStep(FlightWindow::Step& step, const Cause& cause) {
  if (step.recorder == nullptr) return absl::OkStatus();
  if (budget_.is_exhausted()) return NoRoom();
  StepOutput& output = step.recorder->output();
  absl::Status status = output.Release(CauseAsJson(cause));
  ReportWriteError(status);
  if (!status.ok()) return status;
  const Folder& root = step.config->root->folder();
  output.End(root, syncer_);
  flight_path_ = root.path();
  board_.CountWrittenStep(output.is_complete(), root.path());
  budget_.Add({.root = root,
               .folder = *output.folder(),
               .number = step.number,
               .rank = step.rank,
               .kernel_time = ""},
              KeepAlive());
  budget_.StopIfSpent();
  step.recorder.reset();
  step.selection.reset();
  step.config.reset();
  return status;
}

absl::Status RingSession::WriteOpenStep(const Cause& cause) {
  if (budget_.is_exhausted() && holds_open_step()) return NoRoom();
  absl::Status room = FitOpenHeldStep();
  if (!room.ok() && !reserve_.is_cut()) return room;
  absl::Status status = PublishStep("");
  status.Update(step_->output().Release(CauseAsJson(cause)));
  ReportWriteError(status);
  flight_path_ = config_->root->folder().path();
  return status.ok() ? room : status;
}

}  // namespace tensortap
