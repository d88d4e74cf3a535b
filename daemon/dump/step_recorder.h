// Turns the records of one step of a dump into journal pieces, and writes the step's files.
//
// To support a new kind of record, give it a case in ApplyValues, and in
// daemon/ring/record_check.cc.
//
// Threading: one caller at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "common/formats/manifest/manifest.h"
#include "daemon/calls/anomaly_watch.h"
#include "daemon/calls/bench_step.h"
#include "daemon/calls/call_recorder.h"
#include "daemon/calls/entry_writer.h"
#include "daemon/calls/value_writer.h"
#include "daemon/checks/fragile_calls.h"
#include "daemon/dump/state_recorder.h"
#include "daemon/output/step_output.h"
#include "daemon/step/active_config.h"
#include "daemon/step/run_state.h"
#include "proto/abi/records.h"

namespace tensortap {

class StepRecorder {
 public:
  // The references and `watch` must outlive the recorder.
  struct Options {
    RunState& run;
    std::shared_ptr<Selection> selection;
    RecordListeners listeners;
    StepOutput::Options output;
    AnomalyWatch* watch = nullptr;  // If it is set, it is shown each record that is kept.
    std::unique_ptr<BenchStep> bench = nullptr;  // It is set if the config has a bench_path.
  };

  explicit StepRecorder(Options options);
  StepRecorder(const StepRecorder&) = delete;
  StepRecorder& operator=(const StepRecorder&) = delete;
  virtual ~StepRecorder() = default;

  // The record must have passed CheckRecord.
  void Apply(RecordKind kind, std::string_view record);

  // Writes everything that has been applied to the journal's file.
  virtual absl::Status Commit();

  // Writes the step's files. It adds the gaps that it knows of to `manifest`.
  absl::Status Publish(Manifest manifest, bool is_recording);

  // Tells the user of filters that have matched nothing. Call it once no more records can come.
  virtual void AnnounceUnmatched();

  [[nodiscard]] virtual absl::Status first_write_error();

  // The summary says whether the step was complete at the last call of Publish.
  v1::StepSummary Summary();

  // Returns the trainer's own sentence on why the step is ending early, if it has sent one.
  [[nodiscard]] const std::optional<std::string>& cut_short() const { return cut_short_; }

  void ForgetOpenCalls() { calls_.ForgetOpenCalls(); }

  StepOutput& output() { return output_; }
  // Returns the folder that holds this step's step<N>.
  [[nodiscard]] const Folder& root() const { return selection_->root->folder(); }

 protected:
  // Takes each record except the state, the passes and the trainer's notes, which every level has.
  virtual void ApplyValues(RecordKind kind, std::string_view record);
  // Adds what can only be said once recording is off, such as the filters that matched nothing.
  virtual void AddFinalFindings(Manifest& manifest);

  StepContext& context() { return context_; }
  Notices& notices() { return run_.notices; }
  [[nodiscard]] bool has_missing_notes() const { return !missing_.empty(); }

 private:
  struct Parameter {
    std::string name;
    EarlierPasses passes = {};
    double gradient_norm = -1;  // The latest gradient's norm, or -1 if that is not finite.
  };

  // The entries of debug.json that share a name and differ in their number.
  struct SavedSeries {
    std::string stem;
    std::uint64_t count = 0;
  };

  void AddParameterSlots(std::string_view record);
  void AddParameterGradient(std::string_view record);
  void AddSavedValue(std::string_view record);
  SavedSeries& SeriesOf(EntryKind kind, std::uint32_t name);
  void AddUnseen(std::string_view record);
  void AddMissing(std::string_view sentence);

  RunState& run_;
  const std::shared_ptr<Selection> selection_;
  const std::unique_ptr<BenchStep> bench_;
  StepOutput output_;
  EntryWriter entries_;
  StepContext context_;
  CallRecorder calls_;
  StateRecorder state_;
  FragileCalls fragile_calls_;

  // The key is the id of the module's name.
  absl::flat_hash_map<std::uint32_t, std::vector<Parameter>> parameters_;
  std::size_t parameter_bytes_ = 0;
  absl::flat_hash_map<std::uint64_t, SavedSeries> saved_series_;
  absl::flat_hash_set<std::string> saved_stems_;
  // These two count how often each of the trainer's notes came. An unseen note's key also has the
  // place in the script.
  std::map<std::pair<std::string, std::string>, std::uint64_t> unseen_;
  std::map<std::string, std::uint64_t> missing_;
  std::optional<std::string> cut_short_;
  std::string text_;
};

}  // namespace tensortap
