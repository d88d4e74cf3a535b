#include "daemon/checks/check_steps.h"

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

#include "common/formats/reports/flight.h"
#include "daemon/checks/monitor_sink.h"
#include "daemon/checks/probe_sink.h"

namespace tensortap {
namespace {

// No row takes more than this in any of the checks' files.
constexpr std::uint64_t kMaxRowBytes = 1024;

std::unique_ptr<CheckSink> MakeSink(SessionState& state) {
  const ActiveConfig& config = state.config;
  if (config.root() == nullptr || WritesDump(config.gate().task)) return nullptr;
  const CheckSink::Context context{
      .root = *config.root(), .notices = state.run.notices, .keep_alive = state.keep_alive};
  if (config.gate().task == Task::kMonitor) {
    return std::make_unique<MonitorSink>(context, config.config().monitor());
  }
  return std::make_unique<ProbeSink>(context, config.config().probe());
}

class CheckStep final : public StepSink {
 public:
  CheckStep(SessionState& state, CheckSink& sink, const std::optional<InheritedStep>& inherited)
      : state_(state), sink_(sink) {
    // The step is read even if the disk has no room, because the monitor's alerts need none.
    if (state.storage.reserve().IsStillShort(root())) state.storage.CutStepForLackOfRoom();
    sink.set_room(AdmitToDisk({}) ? CheckSink::Room::kEnough : CheckSink::Room::kNone);
    sink.BeginStep({.number = state.ledger.number(),
                    .identity = state.run.identity,
                    .is_inherited = inherited.has_value()});
    if (inherited && !inherited->is_replayable) {
      sink.AddGap("tensortapd died during this step, so some of the step's rows are missing.");
    }
  }

  void Start() override { is_recording_ = true; }
  void Pause() override { is_recording_ = false; }
  [[nodiscard]] bool is_recording() const override { return is_recording_; }

  void End(std::string_view cut_short) override {
    Storage& storage = state_.storage;
    is_recording_ = false;
    storage.NoteStepEnded();
    if (!AdmitToDisk({.bytes = sink_.rows() * kMaxRowBytes})) {
      sink_.set_room(storage.reserve().is_shortage_noted() ? CheckSink::Room::kNone
                                                           : CheckSink::Room::kOnlyForGaps);
    }
    for (const Gap& gap : state_.ledger.MakeManifest(cut_short).missing) sink_.AddGap(gap.detail);
    const CheckSink::Outcome outcome = sink_.EndStep();
    storage.reserve().EndStep(outcome.are_gaps_written);
    storage.ReportWriteError(outcome.written);
    state_.run.tally.records += outcome.summary.records();
    state_.board.AddToHistory(outcome.summary);
    state_.board.CountWrittenStep(outcome.summary.complete(), root().path());
    if (!outcome.alarm.empty()) TriggerFlightRecorders(outcome.alarm);
  }

  void Apply(RecordKind kind, std::string_view record) override {
    if (kind == RecordKind::kCheckRow) {
      sink_.Add(CheckRow(record, state_.run.definitions, state_.run.device));
    } else if (kind == RecordKind::kUnseen) {
      sink_.AddGap(record.substr(sizeof(UnseenRecord)));
    } else if (kind == RecordKind::kMissing || kind == RecordKind::kCutShort) {
      sink_.AddGap(record);
    }
  }

  void BeginPayload(std::uint64_t id, std::unique_ptr<TensorEncoding> encoding) override {
    if (AdmitToDisk({.files = 1, .later_bytes = encoding->element_bytes()}) &&
        sink_.tensors() != nullptr) {
      sink_.tensors()->BeginPayload(id, std::move(encoding));
    }
  }

  void AddChunk(const PayloadChunkRecord& chunk,
                std::array<std::string_view, 2> elements) override {
    if (sink_.tensors() != nullptr && AdmitToDisk({.bytes = state_.run.MaxFileBytesOf(elements)})) {
      sink_.tensors()->AddChunk(chunk.payload, chunk.offset, elements);
    }
  }

 private:
  [[nodiscard]] const Folder& root() const { return state_.config.root()->folder(); }

  bool AdmitToDisk(const DiskReserve::Demand& demand) {
    return state_.storage.AdmitToDisk(root(), demand);
  }

  // The cause names no step, because a flight recorder numbers its steps by itself.
  void TriggerFlightRecorders(std::string_view alarm) const {
    if (state_.is_replaying || !state_.options.on_flight) return;
    v1::FlightWrite write;
    v1::FlightCause& cause = *write.mutable_cause();
    cause = NewFlightCause(v1::FlightCause::KIND_ALERT, alarm);
    cause.set_host(state_.run.trainer.host());
    if (state_.run.identity.rank != kNoRank) cause.set_rank(state_.run.identity.rank);
    state_.options.on_flight(write);
  }

  SessionState& state_;
  CheckSink& sink_;
  bool is_recording_ = false;
};

}  // namespace

CheckSteps::CheckSteps(SessionState& state) : state_(state), sink_(MakeSink(state)) {
  if (is_active()) state.storage.set_gaps_file("missing.csv");
}

std::unique_ptr<StepSink> CheckSteps::OpenStep(const std::optional<InheritedStep>& inherited) {
  return std::make_unique<CheckStep>(state_, *sink_, inherited);
}

void CheckSteps::Describe(v1::ProcessStatus& status) {
  if (is_active() && sink_->alerts() != nullptr) *status.mutable_alerts() = *sink_->alerts();
}

void CheckSteps::Restore(const saved::Checkpoint& checkpoint) {
  if (is_active() && sink_->alerts() != nullptr) *sink_->alerts() = checkpoint.status().alerts();
}

}  // namespace tensortap
