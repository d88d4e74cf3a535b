#include "tools/analysis/weights/dumped_weights.h"

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/dumps/coverage.h"
#include "tools/analysis/dumps/tensor_sum.h"
#include "tools/analysis/dumps/whole_state.h"

namespace tensortap::analysis {
namespace {

Weight WeightOf(std::string_view name, const Form& form, const Value& value) {
  Weight weight{std::string(name), form.element, form.shape};
  weight.digest = {.max = value.max,
                   .min = value.min,
                   .norm = value.norm,
                   .has_extremes = value.has(Value::kHasExtremes),
                   .is_finite = value.is_finite()};
  if (value.has(Value::kHasSketch)) weight.digest.sketch = value.Unpack();
  return weight;
}

std::string UnequalRanks(std::string_view name, std::int64_t rank, std::int64_t other) {
  return absl::StrCat("Ranks ", other, " and ", rank, " hold different values for `", name,
                      "`. Compare one rank at a time with --rank.");
}

// The optimizer's entry lists each parameter's names at the paths "tied.<parameter>.<name>".
void AddTiedNames(const Dump& dump, Id optimizer, WeightSet& set) {
  std::string first;
  for (const Id slot : dump.SlotsOf(optimizer)) {
    if (!dump.PathAt(slot).starts_with("tied.") || dump.FormAt(slot).kind != Kind::kText) continue;
    const std::string& name = dump.strings[dump.ValueAt(slot).text];
    if (dump.PathAt(slot).ends_with(".0")) {
      first = name;
    } else if (const auto found = set.weights.find(first); found != set.weights.end()) {
      Weight alias = found->second;
      alias.name = found->second.tied_to = name;
      alias.tied_to = first;
      set.weights.insert_or_assign(name, std::move(alias));
      set.tying = Tying::kTied;
    }
  }
  if (set.tying == Tying::kUnknown) set.tying = Tying::kUntied;
}

WeightSet WeightsInState(const WholeState& whole, Moment moment) {
  const Dump& dump = *whole.dump;
  const TrainingState state(dump);
  WeightSet set{.weights = {}, .gaps = dump.gaps};
  for (const ParameterState& each : state.parameters()) {
    const bool is_after = moment == Moment::kAfterStep;
    const Id slot = is_after && each.new_weight != kNone ? each.new_weight : each.weight;
    if (slot == kNone || (!is_after && set.weights.contains(std::string(each.name)))) continue;
    Weight weight = WeightOf(each.name, dump.FormAt(slot), dump.ValueAt(slot));
    if (const auto found = whole.checksums.find(slot); found != whole.checksums.end())
      weight.digest.checksum = found->second;
    weight.is_trained = each.new_weight != kNone;
    set.weights.insert_or_assign(std::string(each.name), std::move(weight));
    const auto unequal = whole.unequal_weights.find(slot);
    if (unequal != whole.unequal_weights.end())
      set.gaps.push_back(UnequalRanks(each.name, unequal->second.rank, unequal->second.other_rank));
  }
  for (const OptimizerStep& step : state.steps()) {
    if (step.settings != kNone) AddTiedNames(dump, step.settings, set);
  }
  for (const std::string& what : dump.unseen) {
    if (moment == Moment::kBeforeStep && IsAboutUnseenUpdate(what)) set.gaps.push_back(what);
  }
  if (whole.lacks_ranks && std::ranges::any_of(set.weights, [](const auto& entry) {
        return !entry.second.digest.sketch;
      })) {
    set.gaps.emplace_back("The weights are sharded, and some ranks were left out. Use all ranks.");
  }
  return set;
}

// A rank's buffers may differ from another's, as batch norm's do. Rank 0 writes the checkpoint.
void AddBuffers(const Dump& dump, WeightSet& set) {
  for (const Id entry : EntriesOf(dump)) {
    const Id slot = dump.FindSlot(entry, "value");
    if (EntryKindOf(dump, entry) != EntryKind::kBuffer || slot == kNone) continue;
    Weight buffer = WeightOf(SubjectOf(dump, entry), dump.FormAt(slot), dump.ValueAt(slot));
    buffer.is_buffer = true;
    set.weights.insert_or_assign(std::string(SubjectOf(dump, entry)), std::move(buffer));
  }
}

// Maps each parameter's name to its slot in the first or the last call of its module.
std::map<std::string, Id> ParametersOfModules(const Dump& dump, Moment moment) {
  std::map<std::string, Id> slots;
  for (Id call = 0; call < dump.record_count; ++call) {
    if (!dump.calls[call].is_module || dump.calls[call].is_gradient()) continue;
    for (const Id slot : dump.SlotsOf(call)) {
      if (dump.slots[slot].role != Role::kParameter || !dump.IsTensorAt(slot)) continue;
      const std::string_view module = ModulePathOf(dump.StemOf(call));
      const std::string name = absl::StrCat(module, module.empty() ? "" : ".",
                                            absl::StripPrefix(dump.PathAt(slot), "parameters."));
      if (moment == Moment::kAfterStep || !slots.contains(name)) slots[name] = slot;
    }
  }
  return slots;
}

absl::StatusOr<WeightSet> WeightsOfModules(const std::vector<Source>& ranks, Moment moment) {
  WeightSet set{.weights = {}, .is_partial = true};
  std::map<std::string, TensorSum> sums;
  std::map<std::string, std::uint32_t> crcs;
  for (const Source& source : ranks) {
    const absl::StatusOr<std::unique_ptr<Dump>> dump = ReadDump(source);
    if (!dump.ok()) return dump.status();
    AddEachOnce(GapsOf(**dump), set.gaps);
    for (const auto& [name, slot] : ParametersOfModules(**dump, moment)) {
      std::optional<std::int64_t> other = sums[name].Add(**dump, slot, PartKeyAt(**dump, slot));
      const Value& value = (*dump)->ValueAt(slot);
      // msprobe's versions compute it in different ways, and the CRCs of shards don't add up.
      const bool has_crc = value.has(Value::kHasChecksum) && !value.has(Value::kChecksumIsXor) &&
                           (*dump)->is_ours && !(*dump)->shards.contains(slot);
      if (has_crc && crcs.try_emplace(name, value.checksum).first->second != value.checksum)
        other = other.value_or(ranks.front().rank);
      if (other) set.gaps.push_back(UnequalRanks(name, source.rank, *other));
    }
  }
  Dump forms;
  for (const auto& [name, sum] : sums) {
    const Value value = sum.Finish(forms);
    Weight& weight = set.weights[name] = WeightOf(name, forms.forms[value.form], value);
    if (const auto crc = crcs.find(name); crc != crcs.end()) weight.digest.crc = crc->second;
  }
  return set;
}

absl::StatusOr<WeightSet> WeightsOfTraining(const std::vector<Source>& ranks, Moment moment) {
  const absl::StatusOr<WholeState> whole = ReadWholeState(ranks, {});
  if (!whole.ok()) return whole.status();
  WeightSet set = WeightsInState(*whole, moment);
  if (set.weights.empty()) return set;
  const absl::StatusOr<std::unique_ptr<Dump>> first = ReadDump(ranks.front(), {}, Files::kState);
  if (!first.ok()) return first.status();
  AddBuffers(**first, set);
  return set;
}

}  // namespace

absl::StatusOr<WeightSet> ListDumpedWeights(const Run& run, std::int64_t step, Moment moment,
                                            WeightRecords records) {
  const auto list = records == WeightRecords::kState ? WeightsOfTraining : WeightsOfModules;
  absl::StatusOr<WeightSet> set = list(run.RanksOf(step), moment);
  if (!set.ok()) return set;
  const std::string_view when = moment == Moment::kBeforeStep ? "before" : "after";
  set->moment = absl::StrCat(set->is_partial ? "in" : when, " step ", step);
  return set;
}

}  // namespace tensortap::analysis
