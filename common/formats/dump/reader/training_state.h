// Arranges the entries of state.json by optimizer step and by parameter.
// docs/reference/records.md defines the entries.
#pragma once

#include <cstdint>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/formats/dump/reader/dump.h"

namespace tensortap::analysis {

enum class EntryKind : std::uint8_t {
  kEnvironment,
  kInput,
  kOutput,
  kLoss,
  kClipping,
  kOptimizer,
  kStep,
  kParameter,
  kBuffer,
  kOther,  // The record is a call, or an entry that a later version added.
};

// Returns the dump's entries, which are the last of its records.
std::ranges::iota_view<Id, Id> EntriesOf(const Dump& dump);
// `stem` is that of an entry, such as "Parameter.fc.weight".
EntryKind EntryKindNamed(std::string_view stem);
inline EntryKind EntryKindOf(const Dump& dump, Id call) {
  return dump.calls[call].is_state() ? EntryKindNamed(dump.StemOf(call)) : EntryKind::kOther;
}
// Returns "fc.weight" for the entry "Parameter.fc.weight.0", and likewise for the other kinds.
std::string_view SubjectOf(const Dump& dump, Id entry);

// Describes one call of an optimizer's step(), or one that was skipped.
struct OptimizerStep {
  Id settings = kNone;  // The entry `Optimizer`. The task overflow_check may have left it out.
  std::uint32_t begin = 0;
  std::uint32_t end = 0;             // The time of the step's last entry.
  std::optional<double> loss_scale;  // This is set if the run has a loss scaler.
  bool is_skipped = false;
};

// Describes what one optimizer step did to one parameter.
struct ParameterState {
  std::string_view name;
  Id entry = kNone;
  Id step = kNone;  // An index into TrainingState::steps().
  // The path of its group in the step's `settings`, such as "groups.0", or empty if it has none.
  std::string_view group;
  // The rest are the slots of tensors, and are kNone for one that the entry lacks.
  Id weight = kNone;
  Id gradient = kNone;
  Id new_weight = kNone;
  Id update = kNone;
  std::vector<Id> state;
};

class TrainingState {
 public:
  // The dump must outlive the TrainingState.
  explicit TrainingState(const Dump& dump);

  // These are in the order of execution. A parameter comes once for each step that updated it.
  [[nodiscard]] const std::vector<OptimizerStep>& steps() const { return steps_; }
  [[nodiscard]] const std::vector<ParameterState>& parameters() const { return parameters_; }
  [[nodiscard]] const std::vector<Id>& losses() const { return losses_; }

  // Returns the parameter in the `occurrence`-th step that updated it, or null.
  [[nodiscard]] const ParameterState* Find(std::string_view name, std::uint32_t occurrence) const;
  // Returns the parameter that the entry describes, or null.
  [[nodiscard]] const ParameterState* Find(Id entry) const;
  // Returns the slot of a setting of the parameter's group, such as "lr", or kNone.
  [[nodiscard]] Id FindSetting(const ParameterState& parameter, std::string_view key) const;
  // Returns the index of the first step that ends at or after `time`, or kNone.
  [[nodiscard]] Id StepAfter(std::uint32_t time) const;

 private:
  void AddOptimizer(Id entry);
  void AddParameter(Id entry);
  OptimizerStep& ExtendLastStep(Id entry);

  const Dump& dump_;
  std::vector<OptimizerStep> steps_;
  std::vector<ParameterState> parameters_;
  std::vector<Id> losses_;
  absl::flat_hash_map<Id, Id> index_by_entry_;
  absl::flat_hash_map<std::string_view, std::string_view> groups_;  // The key is the parameter.
};

}  // namespace tensortap::analysis
