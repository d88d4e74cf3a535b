// These are the inner loops for weights. Highway compiles this file once for each instruction set.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "client/stats/checksum_factors.h"
#include "client/stats/highway_targets.h"
#include "client/stats/traversal.h"
#include "proto/abi/statistics.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "client/stats/weight_pass.cc"
#include "hwy/foreach_target.h"  // Must come before the headers below.
#include "hwy/cache_control.h"
#include "hwy/highway.h"
#include "client/stats/accumulator-inl.h"
#include "client/stats/block_pass-inl.h"
#include "client/stats/formats-inl.h"
#include "client/stats/weight_pass-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tensortap::stats::HWY_NAMESPACE {
namespace {

// Sums the bits of a row's elements, each times its factor.
template <bool kHasHighHalves>
class RowChecksum {
 public:
  using WordTag = TagLike<std::int32_t, float>;
  using Words = hn::Vec<WordTag>;

  // An implicit constructor would not be compiled for the instruction set.
  HWY_INLINE RowChecksum() : sum_(hn::Zero(kSumTag)), high_sum_(hn::Zero(kHighTag)) {}

  HWY_INLINE void Add(Words words, const std::int32_t* factors) {
    const Words low = hn::LoadU(kWordTag, factors);
    // Loading one place further on moves the odd lanes to the even ones at no cost.
    const auto odd = hn::MulEven(hn::Reverse2(kWordTag, words), hn::LoadU(kWordTag, factors + 1));
    sum_ = hn::Add(sum_, hn::BitCast(kSumTag, hn::Add(hn::MulEven(words, low), odd)));
    if constexpr (kHasHighHalves) {
      const auto high = hn::LoadU(kWordTag, factors + RowFactors::kCapacity);
      high_sum_ = hn::MulAdd(hn::BitCast(kHighTag, words), hn::BitCast(kHighTag, high), high_sum_);
    }
  }

  [[nodiscard]] HWY_INLINE std::uint64_t Total() const {
    const std::uint64_t high = kHasHighHalves ? hn::ReduceSum(kHighTag, high_sum_) : 0;
    return hn::ReduceSum(kSumTag, sum_) + (high << 32);
  }

 private:
  static constexpr WordTag kWordTag{};
  static constexpr hn::Repartition<std::uint64_t, WordTag> kSumTag{};
  static constexpr hn::RebindToUnsigned<WordTag> kHighTag{};

  hn::Vec<decltype(kSumTag)> sum_;
  hn::Vec<decltype(kHighTag)> high_sum_;
};

// Returns the bits of the elements at `bytes` as signed integers, with zeros from lane `count` on.
template <class Format>
HWY_INLINE auto LoadWords(const std::byte* bytes, int count, Vector<float> decoded) {
  const TagLike<std::int32_t, float> d;
  if constexpr (sizeof(typename Format::Stored) == 4) {
    return hn::BitCast(d, decoded);
  } else {
    const TagLike<std::int16_t, float> d16;
    const auto* halves = reinterpret_cast<const std::int16_t*>(bytes);
    return hn::PromoteTo(
        d, count == kLanes<float> ? hn::LoadU(d16, halves) : hn::LoadN(d16, halves, count));
  }
}

// Feeds a row to `accumulator` and to a sketch of doubles, and returns the row's checksum.
template <class Format, bool kGrouped, class Sketch>
HWY_INLINE std::uint64_t AddWeightRow(const std::byte* data, const float* signs,
                                      const std::int32_t* factors, int length,
                                      Accumulator<float, false>& accumulator, Sketch& sketch) {
  constexpr std::ptrdiff_t kWidth = kLanes<float>;
  constexpr std::ptrdiff_t kPartBytes = kWidth * sizeof(typename Format::Stored);
  const Tag<double> wide;
  RowChecksum<kGrouped> checksum;
  const auto add = [&](int part, int count, Vector<float> elements) HWY_ATTR {
    checksum.Add(LoadWords<Format>(data + (part * kPartBytes), count, elements),
                 factors + (part * kWidth));
    const auto terms = hn::Mul(elements, LoadSigns<float>(signs + (part * kWidth)));
    sketch.Add(2 * part, hn::PromoteLowerTo(wide, terms), hn::Set(wide, 1));
    sketch.Add((2 * part) + 1, hn::PromoteUpperTo(wide, terms), hn::Set(wide, 1));
  };
  for (; length >= kChunk; length -= kChunk, signs += kChunk, factors += kChunk) {
    hwy::Prefetch(data + kPrefetchBytes);
    Vector<float> parts[kParts<float>];
    for (int part = 0; part < kParts<float>; ++part) {
      parts[part] = LoadElements<Format>(data + (part * kPartBytes));
      add(part, kWidth, parts[part]);
    }
    accumulator.template AddChunks<typename Format::Stored>(data, parts);
    sketch.NextChunk();
    data += kParts<float> * kPartBytes;
  }
#pragma GCC unroll 4
  for (int part = 0; part < kParts<float>; ++part) {
    const int count = std::min(length - (part * kLanes<float>), kLanes<float>);
    if (count <= 0) break;
    Vector<float> elements = LoadFirstElements<Format>(data + (part * kPartBytes), count);
    add(part, count, elements);
    accumulator.AddFirst(elements, count);
  }
  return checksum.Total();
}

// This is SumRows for a weight.
template <class Format>
HWY_NOINLINE void SumWeightRows(std::span<const Panel> block, const Traversal& traversal,
                                RowFactors& row_factors, WeightSums& sums) {
  alignas(64) double lines[(kSketchBuckets + 1) * kChunk];
  Clear(lines, (traversal.row_buckets() + 1) * kChunk);
  Accumulator<float, false> accumulator(1);
  std::uint64_t checksum = 0;
  for (std::size_t number = 0; number < block.size(); ++number) {
    const Panel panel = block[number];
    const PanelFactors factors = traversal.factors(number);
    const std::int32_t* of_columns = row_factors.For(factors, panel.columns, traversal.group());
    const std::byte* data = panel.data;
    for (int row = 0; row < panel.rows; ++row, data += panel.row_stride) {
      RowSketch<double> sketch;
      checksum +=
          factors.OfRow(row) * AddWeightRow<Format, false>(data, panel.column_signs, of_columns,
                                                           panel.columns, accumulator, sketch);
      sketch.AddTo(lines + ((panel.bucket + row) % kSketchBuckets * kChunk),
                   hn::Set(Tag<double>(), panel.sign * panel.row_signs[row]));
    }
  }
  accumulator.Finish(sums.plain);
  SumRotated(lines, traversal.row_buckets(), sums.sketch);
  sums.checksum = checksum;
}

// This is SumGroupedRows for a weight.
template <class Format>
HWY_NOINLINE void SumGroupedWeightRows(std::span<const Panel> block, const Traversal& traversal,
                                       RepeatedSigns& repeated, RowFactors& row_factors,
                                       WeightSums& sums) {
  const Group& group = traversal.group();
  const int period = kSketchBuckets * group.size;
  alignas(64) double places[2 * kSketchBuckets * kMaxGroupSize];
  Clear(places, 2 * period);
  Accumulator<float, false> accumulator(1);
  std::uint64_t checksum = 0;
  for (std::size_t number = 0; number < block.size(); ++number) {
    const Panel panel = block[number];
    const PanelFactors factors = traversal.factors(number);
    const std::int32_t* of_elements = row_factors.For(factors, panel.columns, group);
    const float* signs = repeated.For(panel, group.size);
    const std::byte* data = panel.data;
    for (int row = 0; row < panel.rows; ++row, data += panel.row_stride) {
      GroupedRowSketch<double> sketch(places + ((panel.bucket + row) % kSketchBuckets * group.size),
                                      period, panel.sign * panel.row_signs[row]);
      checksum += factors.OfRow(row) * AddWeightRow<Format, true>(data, signs, of_elements,
                                                                  panel.columns * group.size,
                                                                  accumulator, sketch);
    }
  }
  accumulator.Finish(sums.plain);
  SumPlaces(places, group, sums.sketch);
  sums.checksum = checksum;
}

}  // namespace

void RowFactors::Fill(unsigned axis, const Group& group) {
  const int first = first_;
  const int count = end_ - first;
  std::fill_n(halves_ + (count * group.size), kChunk, 0);  // A row's last vector reads these.
  std::fill_n(halves_ + kCapacity + (count * group.size), kChunk, 0);
  if (group.size == 1) {
    for (int column = 0; column < count; ++column) {
      halves_[column] = OffsetFactor(axis, first + column);
    }
    return;
  }
  std::int32_t* low = halves_;
  for (int column = 0; column < count; ++column) {
    const std::uint64_t of_column = OffsetFactor(axis, first + column);
    for (int element = 0; element < group.size; ++element, ++low) {
      const std::uint64_t factor = of_column * group.factors[element];
      *low = static_cast<std::int32_t>(factor);
      low[kCapacity] = static_cast<std::int32_t>((factor - *low) >> 32);
    }
  }
}

void SumWeightBlock(ElementType type, std::span<const Panel> block, const Traversal& traversal,
                    RepeatedSigns& repeated, RowFactors& row_factors, WeightSums& sums) {
  const auto sum = [&]<class Format>(Format /*format*/) {
    if (traversal.group().size == 1)
      return SumWeightRows<Format>(block, traversal, row_factors, sums);
    SumGroupedWeightRows<Format>(block, traversal, repeated, row_factors, sums);
  };
  if (type == ElementType::kFloat16) return sum(Float16Format());
  if (type == ElementType::kBfloat16) return sum(Bfloat16Format());
  sum(NativeFormat<float>());
}

}  // namespace tensortap::stats::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
