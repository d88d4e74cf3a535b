// One open step: turns its records into journal pieces, and has its files written.
//
// Threading: one caller at a time.
#ifndef TENSORTAP_DAEMON_DUMP_STEP_RECORDER_H_
#define TENSORTAP_DAEMON_DUMP_STEP_RECORDER_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "common/formats/manifest/manifest.h"
#include "daemon/calls/call_recorder.h"
#include "daemon/calls/entry_writer.h"
#include "daemon/calls/filter_report.h"
#include "daemon/calls/value_writer.h"
#include "daemon/checks/fragile_calls.h"
#include "daemon/kernels/kernel_filter.h"
#include "daemon/kernels/kernel_recorder.h"
#include "daemon/output/notices.h"
#include "daemon/output/step_output.h"
#include "daemon/ring/definition_table.h"
#include "daemon/ring/device_queue.h"
#include "proto/abi/call_filter.h"
#include "proto/abi/gate.h"
#include "proto/abi/records.h"
#include "proto/config.pb.h"

namespace tensortap {

// What one producer's steps share.
struct RunState {
  RunState(Notices user_notices, Dialect files)
      : notices(std::move(user_notices)), dialect(files) {}

  Notices notices;
  Dialect dialect;
  DefinitionTable definitions;
  DeviceQueue device;
  ValueWriter values{definitions, device, dialect};
  RunTally tally;
  AnomalyWatch watch;
  std::size_t missing_said = 0;
  std::string time = TimeFolderName();
};

// What its steps under one gate share. The references must outlive it.
struct Selection {
  const v1::Config& config;
  const Gate& gate;
  const DumpRoot* root;  // Null if idle.
  const NameTable& names;
  CallFilter filter{gate, names};
  FilterReport report{filter, names};
  KernelFilter kernels{config};
};

class StepRecorder {
 public:
  // `run` and `selection` must outlive it.
  StepRecorder(RunState& run, Selection& selection, const Audience& audience,
               StepOutput::Options output);

  // For a record that has passed CheckRecord.
  void Apply(RecordKind kind, std::string_view record);

  // Journals all that has been applied.
  absl::Status Commit();

  // Writes the files, and `manifest` with what this class knows added to it.
  absl::Status Publish(Manifest manifest, bool is_recording);

  // Once nothing more can come: tells the user of filters that have matched nothing.
  void AnnounceUnmatched();

  [[nodiscard]] absl::Status first_write_error();

  // As of the last Publish, it is complete or not.
  v1::StepSummary Summary();

  // The producer's sentence, if it has said why the step is ending early.
  [[nodiscard]] const std::optional<std::string>& cut_short() const { return cut_short_; }

  void ForgetOpenCalls() { calls_.ForgetOpenCalls(); }

  StepOutput& output() { return output_; }
  // Null except at level L2.
  KernelRecorder* kernels() { return kernels_ ? &*kernels_ : nullptr; }

 private:
  struct Parameter {
    std::string name;
    EarlierPasses passes = {};
    double gradient_norm = -1;  // The latest, or -1 if that isn't finite.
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
  void ApplyAtKernelLevel(RecordKind kind, std::string_view record);
  std::vector<UnmatchedFilter> Unmatched();
  [[nodiscard]] bool reports_on_calls() const;
  bool LacksKernelsUnexplained();

  RunState& run_;
  Selection& selection_;
  StepOutput output_;
  EntryWriter entries_;
  StepContext context_;
  CallRecorder calls_;
  std::optional<KernelRecorder> kernels_;
  FragileCalls fragile_calls_;

  absl::flat_hash_map<std::uint32_t, std::vector<Parameter>> parameters_;  // By module.
  std::size_t parameter_bytes_ = 0;
  absl::flat_hash_map<std::uint64_t, SavedSeries> saved_series_;
  absl::flat_hash_set<std::string> saved_stems_;
  std::map<std::pair<std::string, std::string>, std::uint64_t> unseen_;  // By sentence and place.
  std::optional<std::string> cut_short_;
  std::map<std::string, std::uint64_t> missing_;  // How often each sentence came.
  std::string text_;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_DUMP_STEP_RECORDER_H_
