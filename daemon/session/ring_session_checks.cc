// How a RingSession serves the monitor and the gradient probe, which make no dump.
#include <utility>

#include "common/formats/reports/flight.h"
#include "daemon/checks/monitor_sink.h"
#include "daemon/checks/probe_sink.h"
#include "daemon/session/ring_session.h"

namespace tensortap {
namespace {

// More than a row takes in any of the checks' files.
constexpr std::uint64_t kBytesOfARow = 1024;

}  // namespace

void RingSession::MakeCheckSink() {
  if (config_->root == nullptr || WritesDump(gate().task)) return;
  const CheckSink::Context context{
      .root = *config_->root, .notices = run_.notices, .keep_alive = KeepAlive()};
  if (gate().task == Task::kMonitor) {
    checks_ = std::make_unique<MonitorSink>(context, config_->config.monitor());
  } else {
    checks_ = std::make_unique<ProbeSink>(context, config_->config.probe());
  }
}

void RingSession::OpenCheckStep(std::int64_t step) {
  const std::optional<Inheritance> inherited = std::exchange(inheritance_, std::nullopt);
  NoteOpenedStep(step);
  // With no room the step is still taken in, since the monitor's alerts need none.
  if (reserve_.IsStillShort(config_->root->folder())) CutStepForLackOfRoom();
  checks_->set_room(AdmitToDisk({}) ? CheckSink::Room::kEnough : CheckSink::Room::kNone);
  checks_->BeginStep(
      {.number = step, .identity = identity_, .is_inherited = inherited.has_value()});
  if (inherited && !inherited->is_replayable) checks_->AddGap("Rows were lost with a daemon.");
}

void RingSession::ApplyToCheck(RecordKind kind, std::string_view bytes) {
  if (kind == RecordKind::kCheckRow) {
    checks_->Add(CheckRow(bytes, run_.definitions, run_.device));
  } else if (kind == RecordKind::kUnseen) {
    checks_->AddGap(bytes.substr(sizeof(UnseenRecord)));
  } else if (kind == RecordKind::kMissing || kind == RecordKind::kCutShort) {
    checks_->AddGap(bytes);
  }
}

void RingSession::EndCheckStep(std::string_view cut_short) {
  is_recording_ = false;
  step_ended_ = std::chrono::steady_clock::now();
  if (!AdmitToDisk({.bytes = checks_->rows() * kBytesOfARow})) {
    checks_->set_room(reserve_.is_marked() ? CheckSink::Room::kNone
                                           : CheckSink::Room::kOnlyForGaps);
  }
  for (const Gap& gap : ManifestOfStep(cut_short).missing) checks_->AddGap(gap.detail);
  const CheckSink::Outcome outcome = checks_->EndStep();
  reserve_.EndStep(outcome.are_gaps_written);
  ReportWriteError(outcome.written);
  run_.tally.records += outcome.summary.records();
  board_.AddToHistory(outcome.summary);
  board_.CountWrittenStep(outcome.summary.complete(), config_->root->folder().path());
  if (outcome.alarm.empty() || is_replaying_ || !options_.on_flight) return;

  // With no step, since a flight recorder counts its own.
  v1::FlightWrite write;
  v1::FlightCause& cause = *write.mutable_cause();
  cause = NewFlightCause(v1::FlightCause::KIND_ALERT, outcome.alarm);
  cause.set_host(options_.trainer.host());
  if (identity_.rank != kNoRank) cause.set_rank(identity_.rank);
  options_.on_flight(write);
}

}  // namespace tensortap
