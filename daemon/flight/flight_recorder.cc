#include "daemon/flight/flight_recorder.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "common/formats/reports/flight.h"

namespace tensortap {
namespace {

using Cause = v1::FlightCause;

constexpr std::size_t kCausesRemembered = 16;
constexpr std::uint64_t kFilesOfAHeldStep = 8;

// Writing a held step takes room for its journal, and as much again for the JSON files.
void AddToDemand(StepRecorder& step, DiskReserve::Demand& demand) {
  demand.bytes += 2 * step.output().journal().size();
  demand.files += kFilesOfAHeldStep;
}

absl::Status OverMaxBytes() {
  return absl::ResourceExhaustedError("--max-bytes leaves too little room");
}

absl::Status BelowReserve() {
  return absl::ResourceExhaustedError("the disk has too little room above its reserve");
}

}  // namespace

// A dump step that goes into the flight recorder's window when it ends.
class FlightRecorder::FlightStep final : public DumpStep {
 public:
  FlightStep(FlightRecorder& flight, std::unique_ptr<StepRecorder> recorder)
      : DumpStep(flight.state_, std::move(recorder)), flight_(flight) {}

  void End(std::string_view cut_short) override {
    flight_.ActOnTriggers();
    if (recorder().cut_short() || !cut_short.empty()) {
      flight_.TriggerOnEarlyEnd(recorder().cut_short().value_or(std::string(cut_short)));
    }
    const v1::StepSummary summary = EndAndSummarize(cut_short);
    flight_.open_ = nullptr;
    flight_.anomalies_.EndStep(summary, flight_.settings().spike_factor());
    flight_.window_.Add({.number = flight_.state_.ledger.number(),
                         .rank = flight_.state_.ledger.rank(),
                         .recorder = output().is_held() ? TakeRecorder() : nullptr});
    std::string buffer = flight_.window_.Trim(flight_.settings(), 0);
    if (!buffer.empty()) flight_.storage_.KeepJournalBuffer(std::move(buffer));
  }

  void Discard() override {
    flight_.ActOnTriggers();
    // An alarm has named a step that is on disk, so that step stays.
    if (!output().is_held()) return End("");
    DumpStep::Discard();
    flight_.open_ = nullptr;
  }

 private:
  FlightRecorder& flight_;
};

std::unique_ptr<StepSink> FlightRecorder::OpenStep(std::optional<InheritedStep> inherited) {
  const std::int64_t number = state_.ledger.number();
  if (awaited_cause_ && number > awaited_cause_->step()) awaited_cause_.reset();
  // If the daemon that died had begun to write this step, it is not held again.
  const bool has_folder = inherited && inherited->diverted_index;
  StepRecorder::Options options = MakeRecorderOptions(state_, log_, std::move(inherited));
  if (!has_folder) options.output.held_bytes = std::max<std::uint64_t>(settings().max_bytes(), 1);
  options.watch = &anomalies_;
  anomalies_.BeginStep(number);
  auto step =
      std::make_unique<FlightStep>(*this, std::make_unique<StepRecorder>(std::move(options)));
  open_ = step.get();
  return step;
}

void FlightRecorder::Tick() {
  ActOnTriggers();
  TriggerOnHang();
}

void FlightRecorder::ApplyBetweenSteps(RecordKind kind, std::string_view record) {
  if (kind == RecordKind::kCutShort) TriggerOnEarlyEnd(record.substr(0, kMaxNameBytes));
}

void FlightRecorder::BeforeFinish(std::string_view cause) {
  ActOnTriggers();
  if (!cause.empty()) TriggerOnEarlyEnd(cause);
}

void FlightRecorder::Describe(v1::ProcessStatus& status) {
  if (!state_.config.is_flight() && !status.has_flight()) return;
  status.mutable_flight()->set_steps_held(window_.steps_held());
  status.mutable_flight()->set_bytes_held(window_.bytes_held());
}

void FlightRecorder::EndReplay() {
  // If the step is on disk, the daemon that died has already reported what the replay found again.
  if (!holds_open_step()) anomalies_.Take();
}

void FlightRecorder::ActOnTriggers() {
  if (state_.is_replaying) return;
  if (const std::optional<AnomalyWatch::Anomaly> anomaly = anomalies_.Take()) {
    Cause cause = NewFlightCause(anomaly->kind, anomaly->text);
    cause.set_step(anomaly->step);
    cause.set_call(anomaly->call);
    Trigger(std::move(cause));
  }
  if (awaited_cause_ && holds_open_step()) {
    WriteOpenStep(*awaited_cause_).IgnoreError();
    storage_.syncer().SyncChanges();
  }
  if (holds_open_step()) window_.Trim(settings(), open_->output().journal().memory_bytes());
}

void FlightRecorder::TriggerOnHang() {
  if (!state_.config.is_flight() || !state_.ledger.has_opened_a_step() ||
      state_.has_trainer_exited) {
    return;
  }
  const std::uint64_t progress =
      state_.ring.position() + static_cast<std::uint64_t>(state_.ring.header().current_step.load());
  if (const std::optional<double> seconds =
          hangs_.Check(HangWatch::Clock::now(), progress, settings().hang_seconds())) {
    TriggerAtLastCall(Cause::KIND_HANG, absl::StrFormat("nothing was called for %.0f s", *seconds));
  }
}

void FlightRecorder::TriggerOnEarlyEnd(std::string_view sentence) {
  // A job that stops itself on a NaN has had its steps written already, and needs no second alarm.
  const bool is_unreported = open_ != nullptr ? holds_open_step() : window_.steps_held() != 0;
  if (!state_.config.is_flight() || state_.is_replaying || !is_unreported) return;
  TriggerAtLastCall(Cause::KIND_DEATH,
                    absl::StrCat("work was cut short (", absl::StripSuffix(sentence, "."), ")"));
}

void FlightRecorder::TriggerAtLastCall(Cause::Kind kind, std::string_view text) {
  Cause cause = NewFlightCause(kind, text);
  cause.set_step(state_.ledger.number());
  cause.set_call(state_.run.tally.unquoted_last_call());
  Trigger(std::move(cause));
}

void FlightRecorder::Trigger(Cause cause) {
  if (state_.run.identity.rank != kNoRank) cause.set_rank(state_.run.identity.rank);
  cause.set_host(state_.run.trainer.host());
  const v1::FlightWrite write = Write(cause, 0);
  if (state_.options.on_flight) state_.options.on_flight(write);
}

v1::FlightWrite FlightRecorder::Write(const Cause& cause, std::uint32_t last_steps) {
  for (const v1::FlightWrite& earlier : recent_writes_) {
    if (earlier.cause().id() == cause.id()) return earlier;
  }
  anomalies_.Expect(cause.kind());
  if (cause.kind() == Cause::KIND_HANG) hangs_.Expect();
  if (cause.has_step() && cause.step() > state_.ledger.number()) awaited_cause_ = cause;

  v1::FlightWrite write;
  *write.mutable_cause() = cause;
  if (state_.run.identity.rank != kNoRank) write.set_rank(state_.run.identity.rank);
  absl::Status status;
  const auto count = [&](std::int64_t step, const absl::Status& written) {
    if (written.ok()) write.add_steps(step);
    status.Update(written);
  };
  const std::size_t steps =
      CountWithinReserve(CountWithinLimits(last_steps, status), cause, status);
  for (FlightWindow::Step& step : window_.Newest(steps)) {
    count(step.number, WriteHeldStep(step, cause));
  }
  if (open_ != nullptr) count(state_.ledger.number(), WriteOpenStep(cause));
  // The files are synced at once, because a machine is often reset after a hang.
  storage_.syncer().SyncChanges();
  if (!status.ok()) {
    write.set_error(absl::StrCat("Not all steps could be written: ", status.message(), "."));
  } else if (write.steps().empty() && !state_.config.is_flight()) {
    write.set_error(
        "This process holds no step in memory, because it isn't recording under the task flight.");
  }
  if (!write.steps().empty()) {
    write.set_dump_path(last_dump_path_);
    state_.board.Update([&](v1::ProcessStatus& own) {
      own.mutable_flight()->set_writes(own.flight().writes() + 1);
      *own.mutable_flight()->mutable_last_write() = write;
    });
  }
  if (recent_writes_.size() == kCausesRemembered) recent_writes_.pop_front();
  recent_writes_.push_back(write);
  state_.UpdateStatus();
  return write;
}

std::size_t FlightRecorder::CountWithinLimits(std::uint32_t wanted, absl::Status& status) {
  const OutputBudget& budget = storage_.budget();
  const std::size_t open_steps = open_ != nullptr ? 1 : 0;
  std::size_t count = wanted == 0 ? window_.size() : std::min<std::size_t>(wanted, window_.size());
  if (budget.keep_steps() != 0) count = std::min(count, budget.keep_steps() - open_steps);
  const std::size_t fitting = window_.CountFitting(budget.room(), open_steps);
  if (fitting < count) status.Update(OverMaxBytes());
  return std::min(fitting, count);
}

std::size_t FlightRecorder::CountWithinReserve(std::size_t wanted, const Cause& cause,
                                               absl::Status& status) {
  DiskReserve& reserve = storage_.reserve();
  DiskReserve::Demand demand;
  bool writes_any = false;
  if (holds_open_step()) {
    AddToDemand(open_->recorder(), demand);
    writes_any = reserve.Fits(open_->recorder().root(), demand);
  }
  std::size_t fitting = 0;
  for (FlightWindow::Step& step : window_.Newest(wanted) | std::views::reverse) {
    if (step.recorder != nullptr) {
      AddToDemand(*step.recorder, demand);
      if (!reserve.Fits(step.recorder->root(), demand)) break;
      writes_any = true;
    }
    ++fitting;
  }
  if (writes_any) reserve.set_shortage_noted(false);
  if (fitting == wanted) return wanted;

  status.Update(BelowReserve());
  storage_.ReportLackOfRoom();
  // The oldest step is written empty, so that the dump itself says that the disk was full. The
  // other steps that don't fit stay in memory.
  for (FlightWindow::Step& step : window_.Newest(wanted)) {
    if (step.recorder == nullptr || reserve.is_shortage_noted()) continue;
    step.recorder->output().DiscardHeldRecords(reserve.gap());
    reserve.set_shortage_noted(WriteHeldStep(step, cause).ok());
    break;
  }
  return fitting;
}

absl::Status FlightRecorder::WriteHeldStep(FlightWindow::Step& step, const Cause& cause) {
  if (step.recorder == nullptr) return absl::OkStatus();
  OutputBudget& budget = storage_.budget();
  if (budget.is_exhausted()) return OverMaxBytes();
  StepOutput& output = step.recorder->output();
  absl::Status status = output.Release(CauseAsJson(cause));
  storage_.ReportWriteError(status);
  if (!status.ok()) return status;
  const Folder& root = step.recorder->root();
  output.End(root, storage_.syncer());
  last_dump_path_ = root.path();
  state_.board.CountWrittenStep(output.is_complete(), root.path());
  budget.Add({.root = root,
              .folder = *output.folder(),
              .number = step.number,
              .rank = step.rank,
              .kernel_time = ""},
             state_.keep_alive);
  budget.StopIfSpent();
  step.recorder.reset();
  return status;
}

absl::Status FlightRecorder::WriteOpenStep(const Cause& cause) {
  if (storage_.budget().is_exhausted() && holds_open_step()) return OverMaxBytes();
  absl::Status room = CheckRoomForOpenStep();
  if (!room.ok() && !storage_.reserve().is_cut()) return room;
  absl::Status status = open_->Publish();
  status.Update(open_->output().Release(CauseAsJson(cause)));
  storage_.ReportWriteError(status);
  last_dump_path_ = open_->recorder().root().path();
  return status.ok() ? room : status;
}

// If the disk has no room, the step stays held, unless the dump does not yet say that the disk is
// full. Then the step is cut, so that it is written empty and says so.
absl::Status FlightRecorder::CheckRoomForOpenStep() {
  if (!holds_open_step()) return absl::OkStatus();
  DiskReserve& reserve = storage_.reserve();
  DiskReserve::Demand demand;
  AddToDemand(open_->recorder(), demand);
  if (reserve.Fits(open_->recorder().root(), demand)) return absl::OkStatus();
  if (!reserve.is_shortage_noted()) {
    storage_.CutStepForLackOfRoom();
    open_->recorder().ForgetOpenCalls();
    open_->output().DiscardHeldRecords(reserve.gap());
  }
  return BelowReserve();
}

}  // namespace tensortap
