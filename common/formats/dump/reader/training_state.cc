#include "common/formats/dump/reader/training_state.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"

namespace tensortap::analysis {

std::ranges::iota_view<Id, Id> EntriesOf(const Dump& dump) {
  Id first = dump.record_count;
  while (first > 0 && dump.calls[first - 1].is_state()) --first;
  return std::views::iota(first, dump.record_count);
}

EntryKind EntryKindNamed(std::string_view stem) {
  constexpr std::array<std::string_view, static_cast<std::size_t>(EntryKind::kOther)> kNames = {
      "Environment", "Input", "Output",    "Loss",  "Clipping",
      "Optimizer",   "Step",  "Parameter", "Buffer"};
  return static_cast<EntryKind>(std::ranges::find(kNames, stem.substr(0, stem.find('.'))) -
                                kNames.begin());
}

std::string_view SubjectOf(const Dump& dump, Id entry) {
  const std::string_view stem = dump.StemOf(entry);
  const std::size_t dot = stem.find('.');
  return dot == std::string_view::npos ? std::string_view() : stem.substr(dot + 1);
}

TrainingState::TrainingState(const Dump& dump) : dump_(dump) {
  for (const auto [entry, is_end] : dump.events) {
    const EntryKind kind = is_end ? EntryKindOf(dump, entry) : EntryKind::kOther;
    if (kind == EntryKind::kLoss) {
      losses_.push_back(entry);
    } else if (kind == EntryKind::kOptimizer) {
      AddOptimizer(entry);
    } else if (kind == EntryKind::kParameter) {
      AddParameter(entry);
    } else if (kind == EntryKind::kStep) {
      const Id skipped = dump.FindSlot(entry, "skipped");
      ExtendLastStep(entry).is_skipped = skipped != kNone && dump.ValueAt(skipped).max != 0;
    }
  }
}

void TrainingState::AddOptimizer(Id entry) {
  OptimizerStep& step = steps_.emplace_back();
  step.settings = entry;
  step.begin = step.end = dump_.calls[entry].begin;
  if (const Id scale = dump_.FindSlot(entry, "loss_scale"); scale != kNone)
    step.loss_scale = dump_.ValueAt(scale).max;
  groups_.clear();
  for (const Id slot : dump_.SlotsOf(entry)) {
    const std::string_view path = dump_.PathAt(slot);
    const std::size_t end = path.find(".parameters.");
    if (end != std::string_view::npos && dump_.FormAt(slot).kind == Kind::kText)
      groups_[dump_.strings[dump_.ValueAt(slot).text]] = path.substr(0, end);
  }
}

OptimizerStep& TrainingState::ExtendLastStep(Id entry) {
  if (steps_.empty()) steps_.emplace_back().begin = dump_.calls[entry].begin;
  steps_.back().end = dump_.calls[entry].end;
  return steps_.back();
}

void TrainingState::AddParameter(Id entry) {
  ExtendLastStep(entry);
  index_by_entry_[entry] = static_cast<Id>(parameters_.size());
  ParameterState& parameter = parameters_.emplace_back();
  parameter.name = SubjectOf(dump_, entry);
  parameter.entry = entry;
  parameter.step = static_cast<Id>(steps_.size() - 1);
  if (const auto group = groups_.find(parameter.name); group != groups_.end())
    parameter.group = group->second;
  for (const Id slot : dump_.SlotsOf(entry)) {
    if (!dump_.IsTensorAt(slot)) continue;
    const std::string& path = dump_.PathAt(slot);
    if (path == "weight") parameter.weight = slot;
    if (path == "gradient") parameter.gradient = slot;
    if (path == "new_weight") parameter.new_weight = slot;
    if (path == "update") parameter.update = slot;
    if (path.starts_with("state.")) parameter.state.push_back(slot);
  }
}

const ParameterState* TrainingState::Find(std::string_view name, std::uint32_t occurrence) const {
  return Find(dump_.FindCall(dump_.strings.Find(absl::StrCat("Parameter.", name)), occurrence,
                             Phase::kState));
}

const ParameterState* TrainingState::Find(Id entry) const {
  const auto found = index_by_entry_.find(entry);
  return found == index_by_entry_.end() ? nullptr : &parameters_[found->second];
}

Id TrainingState::FindSetting(const ParameterState& parameter, std::string_view key) const {
  if (parameter.group.empty()) return kNone;
  return dump_.FindSlot(steps_[parameter.step].settings, absl::StrCat(parameter.group, ".", key));
}

Id TrainingState::StepAfter(std::uint32_t time) const {
  const auto found = std::ranges::lower_bound(steps_, time, {}, &OptimizerStep::end);
  return found == steps_.end() ? kNone : static_cast<Id>(found - steps_.begin());
}

}  // namespace tensortap::analysis
