#include "tools/analysis/judge/updates.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "tools/analysis/constants/constants.h"

namespace tensortap::analysis {

UpdateRule UpdateRule::Of(const Dump& dump, const TrainingState& state,
                          const ParameterState& parameter) {
  const Id settings = state.steps()[parameter.step].settings;
  const std::string_view name = settings == kNone ? "" : SubjectOf(dump, settings);
  UpdateRule rule{.normalises = !absl::EndsWithIgnoreCase(name, "sgd") && name != "Momentum"};
  if (const Id rate = state.FindSetting(parameter, "lr"); rate != kNone)
    rule.learning_rate = std::abs(dump.ValueAt(rate).max);
  return rule;
}

double UpdateRule::AllowedDistance(const Form& form, double update, double noise,
                                   double limit) const {
  // An update is computed from a dozen rounded intermediate values.
  const double smooth = limit * update * kUnseenGain * std::max(noise, kFloat32Rounding);
  if (!normalises || noise == 0) return smooth;
  const double root = std::sqrt(std::max(form.elements, 1.0));
  const double step = std::max(learning_rate, update / root);
  // About the share `noise` of the elements steps the other way, and one element always may.
  const double reversed = std::max(limit * update * std::sqrt(noise), 2 * step);
  // Any part of a vector may have a gradient that is zero in exact arithmetic.
  const double idle = form.shape.size() <= 1 ? limit * step * root : 0;
  return std::max({smooth, reversed, idle});
}

}  // namespace tensortap::analysis
