#include "tools/analysis/compare/stage_memory.h"

#include <algorithm>
#include <numeric>

#include "absl/hash/hash.h"
#include "absl/strings/str_format.h"
#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/dumps/dump_reader.h"

namespace tensortap::analysis {
namespace {

// A weight's entry and its module have sketches of different precision.
constexpr double kRemeasuringSlack = 2;

struct PairedWeight {
  Id call;
  SlotPair slots;
  double error;
  bool is_updated;  // An optimizer of this dump has written it.
};

// Returns how often the dump's optimizers stepped one parameter.
std::int64_t UpdatesIn(const Dump& dump, const TrainingState& state) {
  std::int64_t updates = 0;
  for (const ParameterState& parameter : state.parameters()) {
    if (state.steps()[parameter.step].settings != kNone)
      updates = std::max<std::int64_t>(updates, dump.calls[parameter.entry].number + 1);
  }
  return updates;
}

bool UpdatesWeights(const Stage& stage, const std::string& root) {
  const absl::StatusOr<Run> run = stage.FindIn(root, {});
  if (!run.ok()) return false;
  const auto dump = ReadDump(run->sources.front(), {}, Files::kState);
  return dump.ok() && UpdatesIn(**dump, TrainingState(**dump)) > 0;
}

// Identifies the good run's weight alone, as FingerprintOf does a pair.
std::uint64_t GoodFingerprintOf(const Alignment& alignment, SlotPair pair) {
  const Value& value = alignment.good.dump.ValueAt(pair.good);
  return absl::HashOf(value.max, value.min, value.zeros,
                      alignment.good.dump.FormAt(pair.good).elements);
}

// Calls `visit` with each paired weight of a module or an entry.
void ForEachWeight(const Alignment& alignment, const Strictness& strictness, const auto& visit) {
  const Dump& bad = alignment.bad.dump;
  std::vector<SlotPair> pairs;
  bool is_after_update = false;
  for (const auto [call, is_end] : bad.events) {
    is_after_update |= EntryKindOf(bad, call) == EntryKind::kOptimizer;
    const ParameterState* const entry = alignment.bad.state.Find(call);
    if (is_end || !alignment.IsPaired(call) || (entry == nullptr && !bad.calls[call].is_module))
      continue;
    alignment.PairSlots(call, pairs);
    for (const SlotPair pair : pairs) {
      if (!alignment.AreTensors(pair)) continue;
      const bool is_new = entry != nullptr && pair.bad == entry->new_weight;
      if (!is_new && bad.slots[pair.bad].role != Role::kParameter) continue;
      const Distance distance =
          DistanceBetween(alignment.good.dump, pair.good, bad, pair.bad, strictness.ignores_dtypes);
      const bool is_updated =
          is_new || (entry != nullptr ? bad.calls[call].number > 0 : is_after_update);
      visit(PairedWeight{call, pair, distance.error(), is_updated});
    }
  }
}

}  // namespace

std::vector<std::size_t> OrderOfJudging(const std::vector<Stage>& stages, const std::string& root) {
  std::vector<std::size_t> order(stages.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order,
                                [&](std::size_t at) { return UpdatesWeights(stages[at], root); });
  return order;
}

void StageMemory::BeginStage(const std::string& path) {
  StagePlace place = StagePlace::Of(path);
  name_ = std::move(place.name);
  earlier_steps_ = place.step;
  updated_.clear();
  // verl counts its steps from 1.
  if (earlier_steps_ > 0) --*earlier_steps_;
}

void StageMemory::EndStep(bool has_diverged) {
  if (!has_diverged) return accepted_.insert(updated_.begin(), updated_.end());
  // The next step's weights are then blamed for what this one did to them.
  for (auto& [key, stage] : earlier_) {
    if (key.first == name_) stage.memory.history.errors.clear();
  }
}

std::string StageMemory::Recall(const TaskKey& task, const Alignment& alignment,
                                const Strictness& strictness, TaskMemory& memory) {
  const std::int64_t updates = UpdatesIn(alignment.good.dump, alignment.good.state);
  if (updates == 0) return RecallWeights(alignment, strictness, memory.history);
  // A dump with several steps has its own history from the second on.
  if (!earlier_steps_ || memory.history.step) return "";
  const EarlierStage& earlier = earlier_[{name_, task}];
  const std::int64_t unseen = std::max<std::int64_t>(0, *earlier_steps_ - earlier.steps_done);
  memory = earlier.memory;
  if (unseen > 0) memory.previous = {};
  if (*earlier_steps_ > 0) memory.history.step = -1 - (unseen * updates);
  return "";
}

std::string StageMemory::RecallWeights(const Alignment& alignment, const Strictness& strictness,
                                       History& history) const {
  const Dump& good = alignment.good.dump;
  const Dump& bad = alignment.bad.dump;
  const std::int64_t steps = earlier_steps_.value_or(0) + bad.step;
  const double limit = LimitFor(bad.record_count);
  const Precision precision(good, bad, strictness);
  bool has_drift = false;
  std::optional<PairedWeight> unknown;
  History recalled{.step = bad.step - 1,
                   .forward_noise = std::max(history.forward_noise, forward_noise_)};
  ForEachWeight(alignment, strictness, [&](const PairedWeight& weight) {
    const double epsilon = std::max(EpsilonOf(good.FormAt(weight.slots.good).element),
                                    precision.EpsilonFor(bad.FormAt(weight.slots.bad)));
    if (weight.error <= limit * RoundingOf(epsilon)) return;
    has_drift = true;
    const std::uint64_t fingerprint = FingerprintOf(alignment, weight.slots);
    const auto accepted = accepted_.find(fingerprint);
    if (accepted != accepted_.end() && weight.error <= kRemeasuringSlack * accepted->second) {
      recalled.errors.emplace(fingerprint, static_cast<float>(weight.error));
    } else if (!good_weights_.contains(GoodFingerprintOf(alignment, weight.slots)) &&
               (!unknown || weight.error > unknown->error)) {
      unknown = weight;
    }
  });
  if (!has_drift || strictness.is_exact) return "";
  history = std::move(recalled);
  if (!unknown || steps == 0) return "";
  // The judge still finds a weight that is further off than any training would leave it.
  history.step = bad.step - 1 - steps;
  return absl::StrFormat(
      "The weight %s differs by %.2g on rank %d, and no stage that was compared updates it. So the "
      "rounding of earlier steps can't be told from a fault. Also record the stage that trains "
      "this model, or the job's first step.",
      ParameterNameAt(bad, unknown->call, unknown->slots.bad), unknown->error, bad.rank);
}

void StageMemory::Learn(const TaskKey& task, const Alignment& alignment, const Judgement& judgement,
                        const Strictness& strictness, const TaskMemory& memory) {
  if (UpdatesIn(alignment.good.dump, alignment.good.state) == 0) return;
  if (earlier_steps_) earlier_[{name_, task}] = {*earlier_steps_ + 1, memory};
  forward_noise_ = std::max(forward_noise_, memory.history.forward_noise);
  ForEachWeight(alignment, strictness, [&](const PairedWeight& weight) {
    good_weights_.insert(GoodFingerprintOf(alignment, weight.slots));
    const std::uint64_t fingerprint = FingerprintOf(alignment, weight.slots);
    const auto verdict = judgement.weights.differing.find(fingerprint);
    if (verdict == judgement.weights.differing.end()) {
      if (weight.is_updated) updated_[fingerprint] = weight.error;
    } else if (!verdict->second.is_too_far()) {
      accepted_[fingerprint] = verdict->second.distance.error();
    }
  });
}

}  // namespace tensortap::analysis
