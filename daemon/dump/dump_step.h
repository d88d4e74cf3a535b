// An open step that becomes a folder with dump.json. It holds the step's records to --max-bytes and
// to the disk reserve, and decides when the files are written. Its StepRecorder does the
// formatting.
//
// Threading: one caller at a time.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "daemon/dump/step_recorder.h"
#include "daemon/output/disk_reserve.h"
#include "daemon/step/session_state.h"
#include "daemon/step/step_sink.h"
#include "daemon/takeover/replay_log.h"

namespace tensortap {

// Returns the options for a recorder of the ledger's current step. The step's folder will be noted
// in `log`. Both references must outlive the recorder.
StepRecorder::Options MakeRecorderOptions(SessionState& state, ReplayLog& log,
                                          std::optional<InheritedStep> inherited);

class DumpStep : public StepSink {
 public:
  // `state` must outlive the step.
  DumpStep(SessionState& state, std::unique_ptr<StepRecorder> recorder);

  void Start() override;
  void Pause() override;
  void End(std::string_view cut_short) override { EndAndSummarize(cut_short); }
  void Discard() override;
  void Apply(RecordKind kind, std::string_view record) override;
  void BeginPayload(std::uint64_t id, std::unique_ptr<TensorEncoding> encoding) override;
  void AddChunk(const PayloadChunkRecord& chunk, std::array<std::string_view, 2> elements) override;
  bool Admit(std::uint64_t file_bytes) override;
  void Commit() override;
  void AfterAnswer() override { output().ReleaseRetiredFiles(); }
  void UseIdleTime() override {
    if (is_recording_) output().WarmUp();
  }
  void ReplayChunk(const PayloadChunkRecord& chunk, std::uint64_t bytes) override;
  void EndReplay() override;
  [[nodiscard]] bool is_recording() const override { return is_recording_; }

  // Returns whether the disk has room for `demand`. If not, the step is cut.
  bool AdmitToDisk(DiskReserve::Demand demand);
  // Brings the step's files up to date. The caller reports an error.
  absl::Status Publish() { return Publish(state_.ledger.MakeManifest("")); }

  StepRecorder& recorder() { return *recorder_; }
  StepOutput& output() { return recorder_->output(); }

 protected:
  v1::StepSummary EndAndSummarize(std::string_view cut_short);
  // Turns recording off, writes the files with `manifest`, and reports an error.
  absl::Status StopAndPublish(Manifest manifest);
  // Lets a subclass keep the recorder past the step's end. Only destruction may follow.
  std::unique_ptr<StepRecorder> TakeRecorder() { return std::move(recorder_); }

 private:
  absl::Status Publish(Manifest manifest);

  SessionState& state_;
  Storage& storage_;
  std::unique_ptr<StepRecorder> recorder_;
  const RunTally tally_before_;
  bool is_recording_ = false;
};

}  // namespace tensortap
