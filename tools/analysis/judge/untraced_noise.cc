#include "tools/analysis/judge/untraced_noise.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "common/formats/dump/reader/training_state.h"
#include "common/formats/manifest/stored_manifest.h"
#include "tools/analysis/constants/constants.h"
#include "tools/analysis/judge/updates.h"

namespace tensortap::analysis {
namespace {

double SizeAt(const Dump& dump, Id slot) {
  const Form& form = dump.FormAt(slot);
  return NormOf(dump.ValueAt(slot), form) / std::sqrt(std::max(form.elements, 1.0));
}

bool SkipsCalls(const Dump& dump) {
  if (dump.level == "state" || dump.level == "debug") return true;
  return dump.manifest != nullptr &&
         (!dump.manifest->filters.list.empty() || !dump.manifest->filters.scope.empty() ||
          !dump.manifest->filters.risk_level.empty());
}

}  // namespace

UntracedNoise::UntracedNoise(const Alignment& alignment, const Precision& precision,
                             const NoiseLevels& levels, const Baseline& baseline,
                             const History& history, const WeightVerdicts& weights, double limit)
    : good_(alignment.good.dump),
      bad_(alignment.bad),
      precision_(precision),
      levels_(levels),
      baseline_(baseline),
      history_(history),
      weights_(weights),
      limit_(limit),
      follows_unseen_steps_(history.StepsUnseenBefore(bad_.dump.step) > 0),
      is_sparse_(SkipsCalls(good_) || SkipsCalls(bad_.dump) ||
                 (!bad_.shares_apis && !bad_.shares_modules)) {
  std::vector<double> sizes;
  for (const ParameterState& parameter : alignment.good.state.parameters()) {
    if (parameter.gradient != kNone && SizeAt(good_, parameter.gradient) > 0)
      sizes.push_back(SizeAt(good_, parameter.gradient));
  }
  if (sizes.empty()) return;
  const auto middle = sizes.begin() + (std::ssize(sizes) / 2);
  std::ranges::nth_element(sizes, middle);
  typical_gradient_ = *middle;
  knows_gradients_ = true;
}

void UntracedNoise::NoteCall(Id call) {
  const Call& record = bad_.dump.calls[call];
  // The buffers' entries come between the optimizer's entry and its calls.
  if (const EntryKind kind = EntryKindOf(bad_.dump, call);
      record.is_state() && kind != EntryKind::kBuffer)
    is_in_step_ = kind == EntryKind::kOptimizer;
  has_compared_gradients_ |= record.is_gradient() && bad_.partners[call] != kNone;
  if (record.is_gradient() || EntryKindOf(bad_.dump, call) == EntryKind::kLoss) {
    is_after_backward_ = true;
  } else if (record.mode != Mode::kRecomputation &&
             (record.is_module || EntryKindOf(bad_.dump, call) == EntryKind::kInput)) {
    is_after_backward_ = false;
  }
}

bool UntracedNoise::MayBeStoredGradient(Id call) const {
  const EntryKind kind = EntryKindOf(bad_.dump, call);
  if (kind != EntryKind::kOther)
    return kind == EntryKind::kParameter || kind == EntryKind::kClipping;
  const Call& record = bad_.dump.calls[call];
  return bad_.flow.IsInOptimizer(call) ||
         (is_after_backward_ && !record.is_gradient() && record.mode != Mode::kRecomputation);
}

double UntracedNoise::WholeModel(bool is_gradient, double given) const {
  // A whole model magnifies the error of its weights as it does its rounding.
  const double forward = std::max(levels_.peak(false), kWholeModelGain * weights_.noise);
  return precision_.WholeModelNoise(is_gradient, std::max(given, forward));
}

// In float32, one element that crosses an edge in the bad run alone can outweigh all the baseline's
// noise. With 16 bits, every run has many such elements.
double UntracedNoise::Calibrated(double noise, Id good_slot) const {
  const double measured = baseline_.ErrorAt(good_slot);
  if (measured == 0 || !precision_.is_narrow()) return noise;
  return std::min(noise, std::max(measured, RoundingOf(precision_.coarsest())));
}

double UntracedNoise::OfSmoothGradient() const { return kWholeModelGain * WholeModel(false, 0); }

double UntracedNoise::OfStoredGradient(Id good_slot, bool is_opaque) const {
  double noise = std::max(kUnseenGain * levels_.peak(true), RoundingOf(precision_.coarsest()));
  if (is_opaque || is_sparse_ || !has_compared_gradients_)
    noise = std::max(noise, Calibrated(WholeModel(true, 0), good_slot));
  return noise * Faintness(good_slot);
}

double UntracedNoise::Faintness(Id good_slot) const {
  const bool is_matrix = good_.FormAt(good_slot).shape.size() > 1;
  const double size = SizeAt(good_, good_slot) * (is_matrix ? kFaintGradient : 1);
  return size > 0 ? std::max(1.0, typical_gradient_ / size) : 1;
}

// A dump with neither modules nor a training state doesn't say which tensors are weights.
double UntracedNoise::DriftOfUnnamedWeight(Id call, SlotPair pair) const {
  const bool is_in_optimizer = bad_.flow.IsInOptimizer(call);
  if (!is_in_optimizer && !bad_.dump.slots[pair.bad].requires_grad.value_or(false)) return 0;
  const Form& form = good_.FormAt(pair.good);
  const double noise =
      std::max(history_.gradient_noise, follows_unseen_steps_ ? WholeModel(true, 0) : 0);
  if (is_in_optimizer && follows_unseen_steps_) return form.shape.size() <= 1 ? 1 : noise;
  if (!bad_.shares_apis) return 0;
  if (weights_.count > 0) return std::max(weights_.largest_noise, weight_noise_);
  const double norm = NormOf(good_.ValueAt(pair.good), form);
  if (noise == 0 || norm == 0) return 0;
  const double drift = UpdateRule{.normalises = true}.AllowedDistance(
      form, kDefaultLearningRate * std::sqrt(form.elements), noise, limit_);
  return static_cast<double>(bad_.dump.step) * drift / (limit_ * norm);
}

void UntracedNoise::Raise(Id call, SlotPair pair, Prediction& prediction) {
  ErrorTrace& trace = prediction.trace;
  const bool is_stored = MayBeStoredGradient(call);
  const bool is_gradient = bad_.dump.calls[call].is_gradient();
  const bool is_given = EntryKindOf(bad_.dump, call) == EntryKind::kInput;
  trace.is_opaque |= is_sparse_ && !is_given;
  double noise = std::max(kUnseenGain * levels_.recent(), levels_.OfFellows(call, pair.bad));
  if (is_stored || bad_.dump.calls[call].phase == Phase::kParameterGradients) {
    if (!knows_gradients_ && bad_.dump.FormAt(pair.bad).shape.size() > 1 &&
        !bad_.dump.slots[pair.bad].requires_grad.value_or(false))
      typical_gradient_ = std::max(typical_gradient_, SizeAt(good_, pair.good));
    noise = std::max(is_stored ? 0 : noise, OfStoredGradient(pair.good, trace.is_opaque));
  } else if (trace.is_opaque) {
    noise = std::max(noise, Calibrated(WholeModel(is_gradient, prediction.given), pair.good));
  } else if (is_gradient) {
    // The first gradient may come from a softmax of the last result.
    noise = std::max(noise, std::exchange(last_distance_, 0));
    // Between two modules, there may be a ReLU that is not recorded.
    if (!bad_.shares_apis)
      prediction.flips = std::max(prediction.flips, limit_ * WholeModel(true, 0));
  } else if (bad_.dump.EdgesAt(pair.bad).empty() && !bad_.dump.IsOutputAt(pair.bad)) {
    // The tensor may be a result of an earlier step, such as a cache.
    noise = std::max(noise, follows_unseen_steps_ ? WholeModel(false, 0) : history_.forward_noise);
  }
  // A module may hold a whole attention, which rounds its scores.
  if (!bad_.shares_apis && bad_.flow.OperatorAt(call).effect != Effect::kProduct)
    noise = std::max(noise, kUnseenGain * kUnseenGain * RoundingOf(precision_.coarsest()));
  if (!is_gradient) noise = std::max(noise, DriftOfUnnamedWeight(call, pair));
  trace.noise = std::max(trace.noise, static_cast<float>(noise));
  trace.error = std::max(trace.error, trace.noise);
}

}  // namespace tensortap::analysis
