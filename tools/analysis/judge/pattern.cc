// Says what the difference between two tensors looks like.

#include <algorithm>
#include <cmath>
#include <optional>

#include "absl/strings/str_format.h"
#include "tools/analysis/constants/constants.h"
#include "tools/analysis/judge/distance.h"

namespace tensortap::analysis {
namespace {

struct Fit {
  std::optional<double> factor;   // This is set if scaling explains the difference.
  std::optional<double> outlier;  // This is set if one bucket explains the difference.
};

Fit FitSketches(const Sketch& good, const Sketch& bad) {
  double squares = 0;
  double largest = 0;
  double product = 0;
  double good_squares = 0;
  for (std::size_t i = 0; i < good.size(); ++i) {
    squares += std::pow(bad[i] - good[i], 2);
    largest = std::max(largest, std::abs(bad[i] - good[i]));
    product += good[i] * bad[i];
    good_squares += good[i] * good[i];
  }
  if (squares == 0 || good_squares == 0) return {};
  if (largest * largest > (1 - kUnexplainedShare) * squares)
    return {.factor = {}, .outlier = largest};
  const double factor = product / good_squares;
  double rest = 0;
  for (std::size_t i = 0; i < good.size(); ++i) rest += std::pow(bad[i] - (factor * good[i]), 2);
  if (rest >= kUnexplainedShare * squares) return {};
  return {.factor = factor, .outlier = {}};
}

bool HaveSketches(const Value& good, const Value& bad, const Form& form) {
  return form.elements > kSketchBuckets && good.has(Value::kHasSketch) &&
         bad.has(Value::kHasSketch);
}

}  // namespace

std::optional<double> ScaleBetween(const Value& good, const Value& bad, const Form& form) {
  if (!HaveSketches(good, bad, form)) return std::nullopt;
  return FitSketches(good.Unpack(), bad.Unpack()).factor;
}

std::string PatternOf(const Value& good, const Value& bad, const Form& form,
                      const Distance& distance) {
  switch (distance.kind) {
    case Distance::Kind::kShape:
      return "another shape";
    case Distance::Kind::kDtype:
      return "another dtype";
    case Distance::Kind::kNonFinite:
      return bad.has_nan() && !good.has_nan() ? "a new NaN"
             : good.is_finite()               ? "a new Inf"
                                              : "other non-finite elements";
    default:
      break;
  }
  if (!HaveSketches(good, bad, form)) return "";
  if (bad.norm == 0 && bad.has(Value::kHasNorm)) return "all zeros";
  const Fit fit = FitSketches(good.Unpack(), bad.Unpack());
  if (fit.factor) return absl::StrFormat("the good tensor times %.4g", *fit.factor);
  if (fit.outlier) return absl::StrFormat("as if one element were off by %.4g", *fit.outlier);
  Value a = good;
  a.flags &= ~(Value::kHasSketch | Value::kHasChecksum);
  const bool has_same_statistics = DistanceBetween(a, bad, form, EpsilonOf(form.element)).relative <
                                   kStatisticsOfPermutation * distance.relative;
  return has_same_statistics && a.has(Value::kHasNorm) && distance.relative > kSmallestPermutation
             ? "the same elements in other places"
             : "";
}

}  // namespace tensortap::analysis
