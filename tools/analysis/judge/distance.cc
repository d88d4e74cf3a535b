#include "tools/analysis/judge/distance.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "common/formats/dump/reader/checksums.h"
#include "common/formats/tensor/tensor_file.h"
#include "tools/analysis/constants/constants.h"

namespace tensortap::analysis {
namespace {

double Length(const Sketch& sketch) {
  double largest = 0;
  for (const double bucket : sketch) largest = std::max(largest, std::abs(bucket));
  if (largest == 0) return 0;
  double squares = 0;
  for (const double bucket : sketch) squares += (bucket / largest) * (bucket / largest);
  return largest * std::sqrt(squares);
}

double FiniteSize(double number) { return std::isfinite(number) ? std::abs(number) : 0; }

bool DifferInNonFinites(const Value& a, const Value& b) {
  if (a.has_nan() || b.has_nan()) return a.has_nan() != b.has_nan();
  if (a.has_infinity() != b.has_infinity()) return true;
  const bool overflowed = a.max == INFINITY || b.max == INFINITY;
  if (overflowed) return a.max != b.max;
  return a.has(Value::kHasCounts) && b.has(Value::kHasCounts) && a.infinities != b.infinities;
}

// Handles dumps that give only the maximum, or only the minimum.
double ErrorInSingleExtreme(const Value& a, const Value& b, double norm) {
  if (a.has_max() && b.has_max()) return FiniteSize((a.max - b.max) / norm);
  return a.has_min() && b.has_min() ? FiniteSize((a.min - b.min) / norm) : 0;
}

// Each statistic bounds the distance from below, once its own rounding is allowed for.
double ErrorInStatistics(const Value& a, const Value& b, const Form& form, double norm,
                         double epsilon) {
  const bool are_exact = a.has(Value::kHasCounts) && b.has(Value::kHasCounts);
  const double slack = are_exact ? kFloat32Rounding
                                 : kStatisticRounding + (2 * epsilon) +
                                       (kPlainSumRounding * std::sqrt(form.elements));
  const auto beyond_slack = [&](double difference, double scale) {
    const double share = FiniteSize(difference / scale);
    return share > slack ? share : std::min(share, epsilon / 2);
  };
  const std::uint16_t shared = a.flags & b.flags;
  double error = 0;
  if ((shared & Value::kHasExtremes) != 0) {
    const double largest =
        std::max({FiniteSize(a.max), FiniteSize(a.min), FiniteSize(b.max), FiniteSize(b.min)});
    // With sketches, an extreme is weighed against the norm, because the sketch already counts that
    // element at its true weight.
    const double scale = (shared & Value::kHasSketch) != 0 ? std::max(norm, largest) : largest;
    error = std::max(FiniteSize((a.max - b.max) / scale), FiniteSize((a.min - b.min) / scale));
  }
  if ((shared & Value::kHasExtremes) == 0) error = ErrorInSingleExtreme(a, b, norm);
  if (form.elements == 1)
    return (shared & Value::kHasExtremes) != 0 ? FiniteSize((a.max - b.max) / norm) : error;
  // An update's norm is only the length of its sketch.
  if (!a.has_max() && !a.has_min()) return error;
  if ((shared & Value::kHasNorm) != 0) error = std::max(error, beyond_slack(a.norm - b.norm, norm));
  if ((shared & Value::kHasMean) != 0)
    error = std::max(error, beyond_slack((a.mean - b.mean) * std::sqrt(form.elements), norm));
  return error;
}

std::optional<double> DistanceOfFiles(const std::string& a_path, const std::string& b_path) {
  absl::StatusOr<TensorFile> a = TensorFile::Open(a_path);
  absl::StatusOr<TensorFile> b = TensorFile::Open(b_path);
  if (!a.ok() || !b.ok() || a->shape() != b->shape()) return std::nullopt;
  std::array<double, 1024> left;
  std::array<double, 1024> right;
  double squares = 0;
  while (const std::size_t count = std::min(a->Read(left), b->Read(right))) {
    for (std::size_t i = 0; i < count; ++i) squares += std::pow(FiniteSize(left[i] - right[i]), 2);
  }
  return std::isfinite(squares) ? std::optional(std::sqrt(squares)) : std::nullopt;
}

bool IsKnown(const Value& value) {
  return value.has_max() || value.has_min() || value.has(Value::kHasSketch) ||
         value.has(Value::kHasChecksum);
}

// msprobe takes a mean and a norm in the tensor's own precision, so only a larger difference in
// those, or any in the extremes, shows that the tensors differ.
bool MayBeEqual(const Value& a, const Value& b, const Distance& distance, double epsilon) {
  const bool have_same_extremes = a.has_nan() || (a.max == b.max && a.min == b.min);
  return have_same_extremes && distance.relative <= epsilon / 2;
}

bool HaveComparableShapes(const Form& a, const Form& b) {
  const auto from_first_axis = [](const Form& form) {
    return form.shape | std::views::drop_while([](std::int64_t size) { return size == 1; });
  };
  return a.shape == b.shape || (a.elements == 1 && b.elements == 1 &&
                                std::ranges::equal(from_first_axis(a), from_first_axis(b)));
}

}  // namespace

double NormOf(const Value& value, const Form& form) {
  if (value.has(Value::kHasNorm) && std::isfinite(value.norm)) return std::abs(value.norm);
  if (value.has(Value::kHasSketch)) return Length(value.Unpack());
  return std::max(FiniteSize(value.max), FiniteSize(value.min)) * std::sqrt(form.elements);
}

Distance DistanceBetween(const Value& a, const Value& b, const Form& form, double epsilon) {
  if (!IsKnown(a) || !IsKnown(b)) return {.kind = Distance::Kind::kUnknown};
  const std::uint16_t shared = a.flags & b.flags;
  Distance distance{.norm = NormOf(a, form),
                    .is_lower_bound = (shared & Value::kHasSketch) == 0 && form.elements > 1};
  if (distance.norm == 0) distance.norm = NormOf(b, form);
  if ((shared & Value::kHasChecksum) != 0 && a.checksum == b.checksum)
    return {.norm = distance.norm};
  if (DifferInNonFinites(a, b)) distance.kind = Distance::Kind::kNonFinite;
  distance.relative = ErrorInStatistics(a, b, form, distance.norm, epsilon);
  if ((shared & Value::kHasSketch) != 0 &&
      (a.sketch != b.sketch || a.sketch_exponent != b.sketch_exponent)) {
    Sketch difference = a.Unpack();
    const Sketch other = b.Unpack();
    for (std::size_t i = 0; i < other.size(); ++i) difference[i] -= other[i];
    // A common factor gives the error exactly, whatever length the sketch happens to have.
    const std::optional<double> factor = ScaleBetween(a, b, form);
    const double error =
        factor ? std::abs(*factor - 1) : FiniteSize(Length(difference) / distance.norm);
    // A sketch has only 24 bits, so for integers a tiny difference is the sketch's own rounding.
    if (epsilon > 0 || error > kSketchResolution)
      distance.relative = std::max(distance.relative, error);
  }
  if (distance.relative == 0 && (shared & Value::kHasChecksum) != 0) {
    distance.relative = epsilon > 0 ? kLastBit : 1 / std::sqrt(std::max(form.elements, 1.0));
  }
  return distance;
}

Distance DistanceBetween(const Dump& good, Id good_slot, const Dump& bad, Id bad_slot,
                         bool ignores_dtypes) {
  const Form& a = good.FormAt(good_slot);
  const Form& b = bad.FormAt(bad_slot);
  Value good_value = good.ValueAt(good_slot);
  if (!HaveComparableShapes(a, b)) {
    // A view has no statistics, and its shape matters only to the calls that read it.
    const bool is_unknown = good.is_merged || bad.is_merged ||
                            (!IsKnown(good_value) && !IsKnown(bad.ValueAt(bad_slot)));
    return {.kind = is_unknown ? Distance::Kind::kUnknown : Distance::Kind::kShape,
            .relative = 0,
            .norm = NormOf(good_value, a)};
  }
  if (a.elements == 0) return {};
  const Value& bad_value = bad.ValueAt(bad_slot);
  const ChecksumMatch match = MatchChecksums(good, good_slot, bad, bad_slot);
  if (match == ChecksumMatch::kSame) {
    good_value.checksum = bad_value.checksum;
  } else if (match != ChecksumMatch::kDifferent) {
    good_value.flags &= ~Value::kHasChecksum;
  }
  if (match == ChecksumMatch::kIncomparable && !(good_value.has_max() && bad_value.has_max())) {
    return {.kind = Distance::Kind::kUnknown};
  }
  const double epsilon = std::max(EpsilonOf(a.element), EpsilonOf(b.element));
  Distance distance = DistanceBetween(good_value, bad_value, a, epsilon);
  if (distance.kind != Distance::Kind::kNumbers) return distance;
  std::optional<double> exact;
  if (distance.norm > 0 && !good.FileAt(good_slot).empty() && !bad.FileAt(bad_slot).empty()) {
    exact = DistanceOfFiles(good.PathOfFileAt(good_slot), bad.PathOfFileAt(bad_slot));
  }
  const auto good_checksum = good.weight_checksums.find(good_slot);
  const auto bad_checksum = bad.weight_checksums.find(bad_slot);
  if (good_checksum != good.weight_checksums.end() && bad_checksum != bad.weight_checksums.end() &&
      a.element == b.element) {
    const bool is_same = good_checksum->second == bad_checksum->second;
    distance.relative = is_same ? 0 : std::max(distance.relative, kLastBit);
  } else if (exact) {
    distance.relative = *exact / distance.norm;
    distance.is_lower_bound = false;
  } else if (match == ChecksumMatch::kIncomparable &&
             MayBeEqual(good_value, bad_value, distance, epsilon)) {
    distance.relative = 0;
    // If the extremes are equal, every element is known and no checksum is needed.
    distance.is_unconfirmed = good_value.max != good_value.min;
  }
  const bool are_reals = EpsilonOf(a.element) > 0 && EpsilonOf(b.element) > 0;
  if (are_reals && EpsilonOf(a.element) != EpsilonOf(b.element) && !ignores_dtypes)
    distance.kind = Distance::Kind::kDtype;
  return distance;
}

}  // namespace tensortap::analysis
