// Holds the running sums of one block, other than its sketch, in vector registers.

// Highway includes this file once for each instruction set, so its guard toggles.
#if defined(TENSORTAP_CLIENT_STATS_ACCUMULATOR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORTAP_CLIENT_STATS_ACCUMULATOR_INL_H_
#undef TENSORTAP_CLIENT_STATS_ACCUMULATOR_INL_H_
#else
#define TENSORTAP_CLIENT_STATS_ACCUMULATOR_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "client/stats/formats-inl.h"
#include "client/stats/totals.h"
#include "client/stats/traversal.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tensortap::stats::HWY_NAMESPACE {

// Where one vector holds a whole chunk, each sum would wait for its last addition. Long rows are
// then taken several chunks at a time.
template <typename Real>
inline constexpr int kChunksPerStep = kParts<Real> == 1 ? 4 : 1;

// PassChoice explains kCareful and the scale. The Add functions leave in their argument what the
// sketch should take: the scaled element, or zero if it is not finite.
template <typename Real, bool kCareful>
class Accumulator {
 public:
  using V = Vector<Real>;

  explicit HWY_INLINE Accumulator(Real scale) : scale_(hn::Set(kTag, scale)) { StartSums(); }

  // `parts` were decoded from the `Stored` elements at `bytes`.
  template <typename Stored, int kCount>
  HWY_INLINE void AddChunks(const std::byte* bytes, V (&parts)[kCount]) {
    if constexpr (sizeof(Stored) == 2 && kCount > 1) {
      CountZeroHalves(bytes, kCount * kLanes<Real>);
    } else {
      for (const V& part : parts) zeros_ = Tally(zeros_, IsZero(part));
    }
    V max = parts[0];
    V min = parts[0];
    for (int part = 1; part < kCount; ++part) {
      max = hn::Max(max, parts[part]);
      min = hn::Min(min, parts[part]);
    }
    max_ = hn::Max(max_, max);
    min_ = hn::Min(min_, min);
    for (int part = 0; part < kCount; ++part) {
      parts[part] = Clean(parts[part]);
      squares_[part] = hn::MulAdd(parts[part], parts[part], squares_[part]);
    }
    sum_ = hn::Add(sum_, SumOf<kCount>(parts));
    CountStep();
  }

  HWY_INLINE void AddVector(V& elements) {
    max_ = hn::Max(max_, elements);
    min_ = hn::Min(min_, elements);
    zeros_ = Tally(zeros_, IsZero(elements));
    AddToSums(elements);
  }

  // The lanes from `count` on are zero.
  HWY_INLINE void AddFirst(V& elements, int count) {
    const auto present = hn::FirstN(kTag, count);
    max_ = hn::IfThenElse(present, hn::Max(max_, elements), max_);
    min_ = hn::IfThenElse(present, hn::Min(min_, elements), min_);
    zeros_ = Tally(zeros_, hn::And(hn::RebindMask(kCountTag, present), IsZero(elements)));
    AddToSums(elements);
  }

  HWY_INLINE void Finish(BlockSums<Real>& sums) {
    Spill();
    sums.sum = hn::ReduceSum(kWideTag, wide_sum_);
    sums.squares = hn::ReduceSum(kWideTag, wide_squares_);
    sums.max = hn::ReduceMax(kTag, max_);
    sums.min = hn::ReduceMin(kTag, min_);
    const auto zero_halves = static_cast<std::uint32_t>(hn::ReduceSum(kCountTag, zeros_));
    sums.zeros = (zero_halves & 0xFFFF) + (zero_halves >> 16);
    sums.peak = kCareful ? hn::ReduceMax(kTag, peak_) : std::max(sums.max, -sums.min);
    sums.nans = kCareful ? hn::ReduceSum(kCountTag, nans_) : 0;
    sums.non_finite = kCareful ? hn::ReduceSum(kCountTag, non_finite_) : 0;
  }

 private:
  using CountTag = hn::RebindToSigned<Tag<Real>>;
  using WideTag = hn::Repartition<double, Tag<Real>>;
  using Counts = hn::Vec<CountTag>;
  static constexpr Tag<Real> kTag{};
  static constexpr CountTag kCountTag{};
  static constexpr WideTag kWideTag{};
  static constexpr Real kInfinity = std::numeric_limits<Real>::infinity();
  // With this limit no element passes through more than 16 float additions, which keeps the error
  // below 1e-6.
  static constexpr int kStepsPerSpill = 15;
  static constexpr int kSquareSums = kParts<Real> * kChunksPerStep<Real>;

  template <int kCount>
  static HWY_INLINE V SumOf(const V* parts) {
    if constexpr (kCount == 1) {
      return parts[0];
    } else {
      return hn::Add(SumOf<kCount / 2>(parts), SumOf<kCount / 2>(parts + (kCount / 2)));
    }
  }

  // The test uses integers, because the floating-point units are the busy ones. Doubling drops the
  // sign bit.
  static HWY_INLINE hn::Mask<CountTag> IsZero(V elements) {
    const Counts bits = hn::BitCast(kCountTag, elements);
#if HWY_TARGET <= HWY_AVX3
    if constexpr (std::is_same_v<Real, float>) {
      return {_mm512_testn_epi32_mask(bits.raw, _mm512_set1_epi32(INT32_MAX))};
    }
#endif
    return hn::Eq(hn::Add(bits, bits), hn::Zero(kCountTag));
  }

  template <class Lanes, class Mask>
  static HWY_INLINE Lanes Tally(Lanes counts, Mask mask) {
    const hn::DFromV<Lanes> d;
#if HWY_TARGET <= HWY_AVX3
    return hn::MaskedAddOr(counts, mask, counts, hn::Set(d, 1));
#else
    return hn::Sub(counts, hn::VecFromMask(d, mask));
#endif
  }

  // Twice as many 16-bit floats fit in a vector. Each half of a lane of `zeros_` is then a count.
  HWY_INLINE void CountZeroHalves(const std::byte* bytes, int count) {
    static_assert(kBlockElements < 1 << 15);
    const hn::Repartition<std::int16_t, CountTag> d;
    for (int first = 0; first < count; first += 2 * kLanes<Real>) {
      const auto bits = hn::LoadU(d, reinterpret_cast<const std::int16_t*>(bytes) + first);
      const auto zero = hn::Eq(hn::Add(bits, bits), hn::Zero(d));
      zeros_ = hn::BitCast(kCountTag, Tally(hn::BitCast(d, zeros_), zero));
    }
  }

  static HWY_INLINE hn::Vec<WideTag> Widen(V sums) {
    if constexpr (std::is_same_v<Real, double>) {
      return sums;
    } else {
      return hn::Add(hn::PromoteLowerTo(kWideTag, sums), hn::PromoteUpperTo(kWideTag, sums));
    }
  }

  HWY_INLINE V Clean(V elements) {
    if constexpr (!kCareful) return elements;
    const Counts infinity = hn::BitCast(kCountTag, hn::Set(kTag, kInfinity));
    const Counts magnitude = hn::BitCast(kCountTag, hn::Abs(elements));
    const auto non_finite = hn::Gt(magnitude, hn::Sub(infinity, hn::Set(kCountTag, 1)));
    non_finite_ = Tally(non_finite_, non_finite);
    nans_ = Tally(nans_, hn::Gt(magnitude, infinity));
    peak_ = hn::Max(peak_, hn::BitCast(kTag, hn::IfThenZeroElse(non_finite, magnitude)));
    return hn::Mul(hn::IfThenZeroElse(hn::RebindMask(kTag, non_finite), elements), scale_);
  }

  HWY_INLINE void AddToSums(V& elements) {
    elements = Clean(elements);
    squares_[0] = hn::MulAdd(elements, elements, squares_[0]);
    sum_ = hn::Add(sum_, elements);
    CountStep();
  }

  HWY_INLINE void CountStep() {
    if (HWY_UNLIKELY(--steps_left_ == 0)) Spill();
  }

  HWY_INLINE void Spill() {
    wide_sum_ = hn::Add(wide_sum_, Widen(sum_));
    wide_squares_ = hn::Add(wide_squares_, Widen(SumOf<kSquareSums>(squares_)));
    StartSums();
  }

  HWY_INLINE void StartSums() {
    sum_ = hn::Zero(kTag);
    // The starting value is too small to matter in an accepted block. It keeps the sums of tiny
    // squares from being subnormal, which many processors handle a hundred times slower.
    for (V& squares : squares_) squares = hn::Set(kTag, std::numeric_limits<Real>::min());
    steps_left_ = kStepsPerSpill;
  }

  V scale_;
  V max_ = hn::Set(kTag, -kInfinity);
  V min_ = hn::Set(kTag, kInfinity);
  V peak_ = hn::Zero(kTag);
  V sum_;
  V squares_[kSquareSums];
  hn::Vec<WideTag> wide_sum_ = hn::Zero(kWideTag);
  hn::Vec<WideTag> wide_squares_ = hn::Zero(kWideTag);
  Counts zeros_ = hn::Zero(kCountTag);
  Counts nans_ = hn::Zero(kCountTag);
  Counts non_finite_ = hn::Zero(kCountTag);
  int steps_left_ = 0;
};

}  // namespace tensortap::stats::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TENSORTAP_CLIENT_STATS_ACCUMULATOR_INL_H_
