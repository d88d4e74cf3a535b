// Adds up the sums of a tensor's blocks, and decides how each block must be summed.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "proto/abi/statistics.h"

namespace tensortap::stats {

// Holds what one pass over a block yields, in the arithmetic of `Real` (float or double).
template <typename Real>
struct BlockSums {
  // These three sums cover the finite elements, each multiplied by the pass's scale.
  alignas(64) Real sketch[kSketchBuckets];
  double sum;
  double squares;
  Real max;
  Real min;
  // This is the largest finite magnitude. A plain pass may give an infinity or NaN instead.
  Real peak;
  std::int64_t zeros;
  std::int64_t nans;
  std::int64_t non_finite;
};

// A plain pass assumes finite elements whose squares `Real` can hold. A careful one sets aside NaN
// and Inf and scales the rest by a power of two. Each block starts the way that the last one
// ended, so a tensor full of -inf or of tiny values is still summed only once.
template <typename Real>
class PassChoice {
 public:
  [[nodiscard]] bool careful() const { return careful_; }
  [[nodiscard]] Real scale() const { return scale_; }

  // Returns whether `sums` are right. If not, the block must be summed again, in the way now
  // chosen.
  bool Accept(const BlockSums<Real>& sums) {
    const bool finite = careful_ || std::isfinite(sums.squares);
    if (finite && (sums.peak == 0 || IsModerate(sums.peak * scale_))) return true;
    careful_ = true;
    if (std::isfinite(sums.peak) && sums.peak != 0) scale_ = ScaleFor(sums.peak);
    return false;
  }

  // Goes back to plain passes if one would have done for this accepted block.
  void Relax(const BlockSums<Real>& sums) {
    if (careful_ && sums.non_finite == 0 && IsModerate(sums.peak)) *this = {};
  }

 private:
  static constexpr bool kIsFloat = std::is_same_v<Real, float>;
  static constexpr auto kLargest = static_cast<Real>(kIsFloat ? 0x1p45 : 0x1p450);
  // Keeps the scale and its reciprocal normal, and still makes every finite value moderate.
  static constexpr int kMaxShift = kIsFloat ? 120 : 1000;

  static bool IsModerate(Real magnitude) {
    return magnitude >= 1 / kLargest && magnitude <= kLargest;
  }

  static Real ScaleFor(Real peak) {
    return std::ldexp(Real{1}, std::clamp(-std::ilogb(peak), -kMaxShift, kMaxShift));
  }

  bool careful_ = false;
  Real scale_ = 1;
};

template <typename Real>
class Totals {
 public:
  // Blocks' sketches are added straight to `sketch`, which the caller has cleared.
  explicit Totals(double (&sketch)[kSketchBuckets]) : sketch_(sketch) {}

  void Add(const BlockSums<Real>& sums, Real scale) {
    max_ = std::max(max_, sums.max);
    min_ = std::min(min_, sums.min);
    zeros_ += sums.zeros;
    nans_ += sums.nans;
    non_finite_ += sums.non_finite;
    if (sums.peak == 0) return;
    const double unscale = scale == 1 ? 1 : 1 / scale;
    sum_ += Wide{sums.sum} * unscale;
    squares_ += Wide{sums.squares} * unscale * unscale;
    for (int bucket = 0; bucket < kSketchBuckets; ++bucket) {
      sketch_[bucket] += sums.sketch[bucket] * unscale;
    }
  }

  [[nodiscard]] Real peak() const { return std::max(max_, -min_); }

  // Writes all but the sketch. Each of the `count` elements added stands for `repeats`.
  void WriteSummary(std::int64_t count, std::int64_t repeats, Statistics& out) const {
    out.nan_count = nans_ * repeats;
    out.inf_count = (non_finite_ - nans_) * repeats;
    out.zero_count = zeros_ * repeats;
    out.max.real = max_;
    out.min.real = min_;
    if (nans_ > 0) {
      out.max.real = out.min.real = out.mean = out.norm = std::numeric_limits<double>::quiet_NaN();
    } else if (non_finite_ > 0) {
      out.mean = (max_ == kInfinity ? max_ : 0) + (min_ == -kInfinity ? min_ : 0);
      out.norm = kInfinity;
    } else {
      // Rounding must not carry the mean past the extremes: that of a constant is the constant.
      out.mean = static_cast<double>(std::clamp<Wide>(sum_ / static_cast<Wide>(count), min_, max_));
      out.norm = static_cast<double>(std::sqrt(squares_ * static_cast<Wide>(repeats)));
    }
  }

 private:
  // This type can hold the square of any `Real`.
  using Wide = std::conditional_t<std::is_same_v<Real, float>, double, long double>;
  static_assert(std::numeric_limits<Wide>::max_exponent >
                4 * std::numeric_limits<Real>::max_exponent);
  static constexpr Real kInfinity = std::numeric_limits<Real>::infinity();

  double* sketch_;
  Wide sum_ = 0;
  Wide squares_ = 0;
  Real max_ = -kInfinity;
  Real min_ = kInfinity;
  std::int64_t zeros_ = 0;
  std::int64_t nans_ = 0;
  std::int64_t non_finite_ = 0;
};

}  // namespace tensortap::stats
