// Follows the calls of one step, and makes their entries in dump.json, stack.json and
// construct.json, or in calls.json. Records must have passed CheckRecord.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "daemon/calls/anomaly_watch.h"
#include "daemon/calls/bench_step.h"
#include "daemon/calls/entry_writer.h"
#include "daemon/calls/filter_report.h"
#include "daemon/calls/overflow_rule.h"
#include "daemon/calls/pass_labels.h"
#include "daemon/calls/value_writer.h"
#include "daemon/ring/byte_reader.h"
#include "daemon/ring/definition_table.h"
#include "proto/abi/call_filter.h"
#include "proto/abi/gate.h"
#include "proto/abi/records.h"

namespace tensortap {

// The objects that the recorders of one step share.
struct StepContext {
  const Gate& gate;
  const DefinitionTable& definitions;
  CallFilter& filter;
  FilterReport& filter_report;
  ValueWriter& values;
  EntryWriter& entries;
  RunTally& tally;
  AnomalyWatch* watch;               // It is null except under the task flight.
  const BenchStep* bench = nullptr;  // It is null unless the config has a bench_path.
  bool marks_non_finite = false;     // The task is nan_check.
  std::uint64_t next_event = 0;
  PassLabels passes = {};

  // Returns whether a record keeps its tensors' files only if something is found in it.
  [[nodiscard]] bool saves_only_findings() const { return bench != nullptr || marks_non_finite; }
};

class CallRecorder {
 public:
  // `context` must outlive the recorder.
  explicit CallRecorder(StepContext& context) : context_(context) {}

  void Enter(std::string_view record);
  void Exit(std::string_view record);

  // Journals the calls that began since the last time and are still open. Most calls end sooner,
  // and are journalled only once.
  void JournalOpenCalls();

  // Gives the open calls' saved tensors their file names. Call it before the step's files are
  // written. It returns how many device statistics the open calls lack.
  std::uint64_t ClaimFilesOfOpenCalls();

  // Ends the open calls and leaves them without records.
  void ForgetOpenCalls();

 private:
  struct OpenCall {
    CallRecord record;
    Verdict verdict;
    std::uint64_t begin;
    PassLabel label;
    bool is_in_scope;  // It may change when the call ends.
    bool has_values;
    bool has_place;
    bool may_exist;  // The call's record may have been written before.
    bool is_journalled;
    bool was_given_non_finite;
    bool gave_non_finite;
    InfinityPlaces infinities;
    std::size_t counted_bytes;
    std::string quoted_name;
    std::array<std::string, static_cast<std::size_t>(Section::kParameters) + 1> sections;
    ValueFindings findings;
  };

  OpenCall& Begin(const CallRecord& record, bool has_enter);
  void End(std::uint64_t key, bool has_exit);
  void EndAll();
  void ReadSections(ByteReader& reader, OpenCall& call);
  bool IsMask(const OpenCall& call);
  void FormatRecord(const OpenCall& call, bool has_exit);
  // Returns whether the record in `text_` is one that the task looks for.
  bool IsFinding(const OpenCall& call);
  void WriteParent(const OpenCall& call);
  bool IsScopeOpen(CallRecord module);
  [[nodiscard]] static bool HasOverflowed(const OpenCall& call);
  [[nodiscard]] bool IsModule(const CallRecord& record) const;
  [[nodiscard]] bool IsExtra(const CallRecord& record) const;
  [[nodiscard]] std::uint64_t KeyOf(const CallRecord& record) const;
  [[nodiscard]] bool IsShownWhileOpen(const OpenCall& call) const;

  StepContext& context_;
  absl::flat_hash_map<std::uint64_t, std::unique_ptr<OpenCall>> open_;
  // Ended calls are kept here, so that the memory of their strings is reused.
  std::vector<std::unique_ptr<OpenCall>> spare_;
  std::vector<std::uint64_t> unjournalled_;
  std::size_t open_bytes_ = 0;
  bool has_abandoned_calls_ = false;
  MaskFinder masks_;
  absl::flat_hash_set<std::uint32_t> regions_;
  std::string text_;
};

}  // namespace tensortap
