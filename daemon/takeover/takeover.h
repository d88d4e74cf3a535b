// Lets a new daemon continue with a ring after the old daemon has died.
//
// While a daemon lives, this class keeps the replay log up to date: a checkpoint from between two
// steps, and the records since. In the next daemon it restores the checkpoint and replays those
// records through the usual code, so no step has to save its own state.
//
// Threading: one caller at a time.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "daemon/ring/ring_reader.h"
#include "daemon/step/session_state.h"
#include "daemon/step/step_sink.h"
#include "daemon/takeover/replay_log.h"

namespace tensortap {

class Takeover final : public SessionListener {
 public:
  using Handler = std::function<absl::Status(const RingRecord&)>;

  // Both arguments must outlive this object.
  Takeover(SessionState& state, ReplayLog& log) : state_(state), log_(log) {}

  // Adds a record to the log, after the session has handled it.
  void Log(const RingRecord& record);
  // Makes the logged records count, so that a successor would read the ring from here on.
  void CommitLog() { log_.Commit(state_.ring); }
  // Saves the state as of the start of the current record. A successor handles that record again,
  // which is safe. Call it only while no step is open.
  void SaveCheckpoint();

  // Restores the dead daemon's checkpoint. DataLoss: the checkpoint is damaged.
  absl::Status RestoreCheckpoint();
  // Passes the logged records to `handle`. DataLoss: the log is damaged.
  absl::Status Replay(const Handler& handle);

  // Returns what the dead daemon left of its open step, but only for the first step to be opened.
  std::optional<InheritedStep> TakeInheritedStep() { return std::exchange(inherited_, {}); }
  // Returns whether that first step can't be replayed. If so, open it with OpenInterruptedStep.
  [[nodiscard]] bool is_step_lost() const { return inherited_ && !inherited_->is_replayable; }
  std::unique_ptr<StepSink> OpenInterruptedStep();

  void Tick() override;
  void AfterStepEnds() override { is_step_interrupted_ = false; }

 private:
  absl::Status ReplayRecord(RecordKind kind, std::string_view bytes, const Handler& handle) const;

  SessionState& state_;
  ReplayLog& log_;
  std::optional<InheritedStep> inherited_;
  bool is_step_interrupted_ = false;
};

}  // namespace tensortap
