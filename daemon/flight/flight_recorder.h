// The task flight. It holds the last steps in memory, and writes them when something goes wrong: a
// NaN, a spike, a hang or a crash here, or a request from another rank or from the user.
// docs/guides/flight.md describes these triggers.
//
// A held step is an ordinary dump step whose journal has no file yet, so it is written in the
// ordinary way. Held steps are not saved for a takeover.
//
// Threading: one caller at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "daemon/calls/anomaly_watch.h"
#include "daemon/dump/dump_step.h"
#include "daemon/flight/flight_window.h"
#include "daemon/step/session_state.h"
#include "daemon/step/step_sink.h"
#include "daemon/takeover/replay_log.h"
#include "proto/rpc/status.pb.h"

namespace tensortap {

class FlightRecorder final : public SessionListener {
 public:
  // Both arguments must outlive this object, which must outlive its steps.
  FlightRecorder(SessionState& state, ReplayLog& log)
      : state_(state), storage_(state.storage), log_(log) {}

  // Opens the ledger's current step.
  std::unique_ptr<StepSink> OpenStep(std::optional<InheritedStep> inherited);

  // Writes the open step and the newest `last_steps` held ones, or all of them if that is 0. A
  // cause that comes a second time gets the same answer, and writes nothing.
  v1::FlightWrite Write(const v1::FlightCause& cause, std::uint32_t last_steps);

  void Tick() override;
  void AfterStepEnds() override { ActOnTriggers(); }
  void ApplyBetweenSteps(RecordKind kind, std::string_view record) override;
  void BeforeFinish(std::string_view cause) override;
  void Close() override { window_ = {}; }
  void Describe(v1::ProcessStatus& status) override;
  void EndReplay() override;

 private:
  class FlightStep;

  [[nodiscard]] const v1::Config::Flight& settings() const {
    return state_.config.config().flight();
  }
  [[nodiscard]] bool holds_open_step() const {
    return open_ != nullptr && open_->output().is_held();
  }

  void ActOnTriggers();
  void TriggerOnHang();
  void TriggerOnEarlyEnd(std::string_view sentence);
  void TriggerAtLastCall(v1::FlightCause::Kind kind, std::string_view text);
  void Trigger(v1::FlightCause cause);

  // These two return how many of the newest held steps can be written. They put an error in
  // `status` if --max-bytes or the disk reserve leaves some out.
  std::size_t CountWithinLimits(std::uint32_t wanted, absl::Status& status);
  std::size_t CountWithinReserve(std::size_t wanted, const v1::FlightCause& cause,
                                 absl::Status& status);
  absl::Status WriteHeldStep(FlightWindow::Step& step, const v1::FlightCause& cause);
  absl::Status WriteOpenStep(const v1::FlightCause& cause);
  absl::Status CheckRoomForOpenStep();

  SessionState& state_;
  Storage& storage_;
  ReplayLog& log_;
  AnomalyWatch anomalies_;
  HangWatch hangs_;
  DumpStep* open_ = nullptr;
  FlightWindow window_;
  std::deque<v1::FlightWrite> recent_writes_;
  // A faster rank has reported this cause for a step that this rank has yet to reach.
  std::optional<v1::FlightCause> awaited_cause_;
  std::string last_dump_path_;
};

}  // namespace tensortap
