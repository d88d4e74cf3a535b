#include "tools/analysis/compare/drift.h"

#include <algorithm>
#include <cmath>

#include "tools/analysis/compare/distance.h"

namespace tensortap::analysis {
namespace {

constexpr double kDecay = 0.95;
// The error of a tensor with fewer elements than this says little about other tensors.
constexpr double kFewElements = 16;
constexpr double kUnseenDrift = 0.05;

}  // namespace

void Drift::BeginStep(std::int64_t step) {
  follows_unseen_steps_ = step != step_.value_or(-1) + 1;
  step_ = step;
  last_peak_ = std::exchange(peak_, 0);
  recent_noise_ = 0;
  largest_update_ = 0;
}

void Drift::Note(const Form& form, double noise, double cancellation) {
  if (EpsilonOf(form.element) == 0) return;
  if (noise > 0) noise_by_size_[form.elements] = std::max(noise_by_size_[form.elements], noise);
  if (form.elements < kFewElements) return;
  recent_noise_ = std::max(kDecay * recent_noise_, noise / cancellation);
  peak_ = std::max(peak_, recent_noise_);
}

void Drift::TraceBack(Finding& finding) const {
  if (unpaired_update_) {
    Finding update = *unpaired_update_;
    update.evidence = std::move(finding.evidence);
    update.event = finding.event;
    finding = std::move(update);
  } else if (follows_unseen_steps_) {
    finding.hint +=
        " The difference may also come from an earlier step, so record the steps before this one.";
  } else if (step_ > 0) {
    finding.hint =
        "The previous step agreed, so the difference comes from that step's weight update. Check "
        "the optimizer's settings, and that "
        "both runs clear, accumulate, reduce and clip their gradients in the same way.";
  }
}

double Drift::NoiseOfUntracedInput(const Form& form, bool is_gradient) const {
  const auto alike = noise_by_size_.find(form.elements);
  return std::max({recent_noise_, is_gradient ? peak_ : last_peak_,
                   alike == noise_by_size_.end() ? 0 : alike->second});
}

double Drift::AllowanceAfterUnseenSteps(const Value& value, const Form& form) const {
  if (!follows_unseen_steps_) return 0;
  // A bias starts at zero, and Adam moves it a full step even where its gradient is only noise.
  const double size = NormOf(value, form) / std::sqrt(std::max(form.elements, 1.0));
  return kUnseenDrift + (form.shape.size() <= 1 ? std::min(2.0, 0.01 / size) : 0);
}

double Drift::AllowanceOfParameter(const Dump& good, std::string_view name, Id slot, double error) {
  const Value& value = good.ValueAt(slot);
  const Form& form = good.FormAt(slot);
  const auto [entry, is_new] = parameters_.try_emplace(name);
  Parameter& past = entry->second;
  if (!is_new && past.step == step_) return past.allowance;
  double allowance = AllowanceAfterUnseenSteps(value, form);
  if (!is_new) {
    const Distance moved = DistanceBetween(past.value, value, form, EpsilonOf(form.element));
    const double size = moved.norm / std::sqrt(std::max(form.elements, 1.0));
    largest_update_ = std::max(largest_update_, moved.relative * size);
    // A bias whose gradient is only noise may stay put in one run, and take a full step in the
    // other.
    const bool may_be_idle = form.shape.size() <= 1;
    const double update =
        may_be_idle ? std::min(1.0, largest_update_ / std::max(size, 1e-300)) : moved.relative;
    // Under Adam, each gradient element that noise takes across zero reverses its update.
    const double share = last_peak_ == 0 ? 0
                         : may_be_idle   ? 2
                                         : std::min(2.0, 4 * std::sqrt(last_peak_));
    allowance = std::max(allowance, 2 * past.error + share * update);
  }
  past = {value, error, allowance, *step_};
  return allowance;
}

}  // namespace tensortap::analysis
