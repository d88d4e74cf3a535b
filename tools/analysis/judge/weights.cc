#include "tools/analysis/judge/weights.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/constants/constants.h"
#include "tools/analysis/dumps/coverage.h"
#include "tools/analysis/judge/updates.h"

namespace tensortap::analysis {
namespace {

class WeightJudge {
 public:
  WeightJudge(const Alignment& alignment, const Precision& precision, const Strictness& strictness,
              double limit, History& history)
      : alignment_(alignment),
        good_(alignment.good.dump),
        bad_(alignment.bad.dump),
        state_(alignment.good.state),
        precision_(precision),
        strictness_(strictness),
        limit_(limit),
        history_(history),
        unseen_steps_(static_cast<double>(history.StepsUnseenBefore(bad_.step))) {}

  WeightVerdicts Run() && {
    // The entries of the state come last in a dump, and say the most about each weight.
    const bool has_later_weights = std::ranges::any_of(bad_.unseen, IsAboutUnseenUpdate) ||
                                   std::ranges::any_of(good_.unseen, IsAboutUnseenUpdate);
    for (const Id call : EntriesOf(bad_)) {
      if (EntryKindOf(bad_, call) == EntryKind::kParameter && bad_.calls[call].number == 0 &&
          !has_later_weights)
        AddWeightsOf(call);
    }
    for (const auto [call, is_end] : bad_.events) {
      // A module that runs after an optimizer's step reads weights that the walk has judged.
      if (EntryKindOf(bad_, call) == EntryKind::kOptimizer) break;
      if (!is_end && bad_.calls[call].is_module) AddWeightsOf(call);
    }
    FindOneThatStandsOut();
    verdicts_.too_far = static_cast<std::uint64_t>(std::ranges::count_if(
        verdicts_.differing, [](const auto& entry) { return entry.second.is_too_far(); }));
    if (norm_ > 0) {
      verdicts_.error /= norm_;
      verdicts_.noise /= norm_;
    }
    return std::move(verdicts_);
  }

 private:
  void AddWeightsOf(Id call) {
    if (!alignment_.IsPaired(call)) return;
    alignment_.PairSlots(call, pairs_);
    for (const SlotPair pair : pairs_) {
      if (alignment_.AreTensors(pair) && bad_.slots[pair.bad].role == Role::kParameter)
        AddWeight(call, pair);
    }
  }

  void AddWeight(Id call, SlotPair pair) {
    WeightVerdict weight{
        .name = ParameterNameAt(bad_, call, pair.bad), .call = call, .slots = pair};
    weight.distance = DistanceBetween(good_, pair.good, bad_, pair.bad, strictness_.ignores_dtypes);
    if (weight.distance.kind == Distance::Kind::kUnknown) return;
    const double error = weight.distance.error();
    const double distance = weight.distance.relative * weight.distance.norm;
    const std::uint64_t fingerprint = FingerprintOf(alignment_, pair);
    const bool is_new = error > 0 && !verdicts_.differing.contains(fingerprint);
    // Module calls and entries may describe different copies of a weight, as under FSDP.
    const auto [entry, is_first_copy] = first_copies_.try_emplace(weight.name, 0);
    if (is_new) {
      weight.allowed = std::max(AllowanceOf(weight, fingerprint), entry->second);
      if (!weight.is_too_far() && is_first_copy) entry->second = limit_ * error;
      verdicts_.differing.emplace(fingerprint, weight);
    }
    if (!bad_.calls[call].is_state())
      history_.weights[weight.name] = {good_.ValueAt(pair.good), distance, bad_.step};
    if (!is_first_copy) return;
    ++verdicts_.count;
    norm_ = std::hypot(norm_, weight.distance.norm);
    verdicts_.error = std::hypot(verdicts_.error, distance);
    if (is_new && weight.is_too_far()) return;
    verdicts_.noise = std::hypot(verdicts_.noise, distance);
    if (bad_.FormAt(pair.bad).shape.size() > 1)
      verdicts_.largest_noise = std::max(verdicts_.largest_noise, error);
  }

  double AllowanceOf(WeightVerdict& weight, std::uint64_t fingerprint) {
    if (strictness_.is_exact || weight.distance.kind != Distance::Kind::kNumbers) return 0;
    // Beside the merged calls of several ranks, the whole state is judged with its own history.
    const bool is_judged_elsewhere = history_.step && bad_.is_merged &&
                                     alignment_.bad.shares_extras && !state_.parameters().empty();
    if (is_judged_elsewhere || history_.errors.contains(fingerprint))
      return weight.distance.relative;
    const Form& form = good_.FormAt(weight.slots.good);
    const double rounding = RoundingOf(
        std::max(EpsilonOf(form.element), precision_.EpsilonFor(bad_.FormAt(weight.slots.bad))));
    const ParameterState* const parameter = state_.Find(alignment_.bad.partners[weight.call]);
    const auto past = history_.weights.find(weight.name);
    const bool has_past = past != history_.weights.end() && parameter == nullptr;
    double steps = unseen_steps_;
    double update = kDefaultLearningRate * std::sqrt(form.elements);
    double before = 0;
    if (parameter != nullptr && parameter->update != kNone) {
      update = good_.ValueAt(parameter->update).norm;
    } else if (parameter != nullptr && state_.steps()[parameter->step].settings != kNone) {
      update = 0;
    } else if (has_past) {
      // No record has the update, so it is measured from one step to the next.
      const Distance moved = DistanceBetween(good_.ValueAt(weight.slots.good), past->second.value,
                                             form, EpsilonOf(form.element));
      update = moved.relative * moved.norm;
      largest_step_ = std::max(largest_step_, update / std::sqrt(form.elements));
      if (form.shape.size() <= 1) update = largest_step_ * std::sqrt(form.elements);
      before = past->second.distance;
      steps = 1;
    }
    const double gradient_noise =
        std::max(history_.gradient_noise,
                 unseen_steps_ > 0 || (precision_.is_narrow() && history_.gradient_noise > 0)
                     ? precision_.WholeModelNoise(true, 0)
                     : 0);
    const UpdateRule rule = parameter != nullptr ? UpdateRule::Of(good_, state_, *parameter)
                                                 : UpdateRule{.normalises = true};
    const double drift = rule.AllowedDistance(form, update, gradient_noise, limit_);
    const double norm = std::max(weight.distance.norm, std::numeric_limits<double>::min());
    if (update > 0 && form.shape.size() > 1 && weight.distance.relative > limit_ * rounding)
      weight.drift = weight.distance.relative * norm / update;
    return (limit_ * rounding) + (((2 * before) + (steps * drift)) / norm);
  }

  // Noise moves all the weights apart at a similar rate, however many steps it has had.
  void FindOneThatStandsOut() {
    std::vector<std::pair<double, std::uint64_t>> drifts = {{0, 0}};
    for (const auto& [fingerprint, weight] : verdicts_.differing) {
      const double excess = weight.is_too_far() ? weight.distance.error() : 0;
      drifts.emplace_back(unseen_steps_ > 0 ? weight.drift : excess, fingerprint);
    }
    std::ranges::sort(drifts, std::greater());
    if (drifts.size() < 2 || drifts[0].first <= kStandingOut * drifts[1].first) return;
    WeightVerdict& weight = verdicts_.differing.at(drifts[0].second);
    if (!weight.is_too_far() && (weight.drift < kTotalError || drifts[1].first == 0)) return;
    if (!weight.is_too_far())
      weight.allowed = weight.distance.relative * kStandingOut * drifts[1].first / weight.drift;
    verdicts_.standing_out = drifts[0].second;
  }

  const Alignment& alignment_;
  const Dump& good_;
  const Dump& bad_;
  const TrainingState& state_;
  const Precision& precision_;
  const Strictness& strictness_;
  const double limit_;
  History& history_;
  const double unseen_steps_;
  WeightVerdicts verdicts_;
  // Maps a weight's name to the error that its other copies may have.
  absl::flat_hash_map<std::string, double> first_copies_;
  double norm_ = 0;
  double largest_step_ = 0;
  std::vector<SlotPair> pairs_;
};

}  // namespace

std::string ParameterNameAt(const Dump& dump, Id call, Id slot) {
  if (dump.calls[call].is_state()) return std::string(SubjectOf(dump, call));
  const std::string path = WithoutWrappers(ModulePathOf(dump.StemOf(call)));
  return absl::StrCat(path, path.empty() ? "" : ".",
                      absl::StripPrefix(dump.PathAt(slot), "parameters."));
}

WeightVerdicts JudgeWeights(const Alignment& alignment, const Precision& precision,
                            const Strictness& strictness, double limit, History& history) {
  return WeightJudge(alignment, precision, strictness, limit, history).Run();
}

}  // namespace tensortap::analysis
