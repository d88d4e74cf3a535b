// Highway compiles this file once for each instruction set, each in a namespace of its own.
#include "client/stats/reduce.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>
#include <type_traits>

#include "client/stats/highway_targets.h"
#include "client/stats/instruction_set.h"
#include "client/stats/small_floats.h"
#include "client/stats/tensor_view.h"
#include "client/stats/totals.h"
#include "client/stats/traversal.h"
#include "client/stats/weight_checksum.h"
#include "proto/abi/statistics.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "client/stats/reduce.cc"
#include "hwy/foreach_target.h"  // Must come before the headers below.
#include "hwy/highway.h"
#include "client/stats/block_pass-inl.h"
#include "client/stats/formats-inl.h"
#include "client/stats/staging-inl.h"
#include "client/stats/weight_pass-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tensortap::stats::HWY_NAMESPACE {
namespace {

// Finds the exact extremes of those blocks of 64-bit integers whose values a double may have
// rounded.
template <typename Integer>
class ExactExtremes {
 public:
  static constexpr double kRoundedFrom = 0x1p53;

  void Add(std::span<const Panel> block, const Traversal& traversal) {
    for (const Panel& panel : block) {
      for (int row = 0; row < panel.rows; ++row) {
        AddRun(panel.data + (row * panel.row_stride), traversal.element_stride(),
               panel.columns * traversal.group().size);
      }
    }
  }

  // Replaces the real extremes of `out` with integers.
  void Write(Statistics& out) const {
    Convert(max_, out.max);
    Convert(min_, out.min);
  }

 private:
  void AddRun(const std::byte* bytes, std::int64_t stride, int count) {
    Integer max = max_;
    Integer min = min_;
    for (int element = 0; element < count; ++element) {
      Integer value = 0;
      std::memcpy(&value, bytes + (element * stride), sizeof(value));
      max = std::max(max, value);
      min = std::min(min, value);
    }
    max_ = max;
    min_ = min;
  }

  static void Convert(Integer exact, Extreme& extreme) {
    const double real = extreme.real;
    const Integer value = std::abs(real) < kRoundedFrom ? static_cast<Integer>(real) : exact;
    if constexpr (std::is_signed_v<Integer>) {
      extreme.signed_integer = value;  // NOLINT(*-signed-char-misuse): an int8 is a number.
    } else {
      extreme.unsigned_integer = value;
    }
  }

  Integer max_ = std::numeric_limits<Integer>::min();
  Integer min_ = std::numeric_limits<Integer>::max();
};

// Returns the next block. A weight's checksum is taken now, which leaves the block in the cache.
HWY_INLINE std::span<Panel> NextBlock(Traversal& traversal, int max_elements) {
  const std::span<Panel> block = traversal.NextBlock(max_elements);
  if (std::uint64_t* const checksum = traversal.checksum()) {
    for (std::size_t panel = 0; panel < block.size(); ++panel) {
      *checksum += ChecksumOfPanel(block[panel], traversal.factors(panel), traversal);
    }
  }
  return block;
}

// Holds the totals of a sequence of blocks.
template <typename Real>
struct Reduction {
  PassChoice<Real> pass;
  Totals<Real> totals;

  explicit HWY_INLINE Reduction(double (&sketch)[kSketchBuckets]) : totals(sketch) {
    Clear(sketch, kSketchBuckets);
  }

  // Sums a block, again if need be. `layout` is what SumBlock needs to know of it.
  template <class Format, typename... Layout>
  HWY_INLINE void Sum(std::span<const Panel> block, BlockSums<Real>& sums, Layout&... layout) {
    // The third attempt is always right. The bound matters only if another thread is changing the
    // tensor.
    for (int attempt = 0; attempt < 3; ++attempt) {
      SumBlock<Format>(block, layout..., pass, sums);
      if (pass.Accept(sums)) break;
    }
  }

  template <class Format, typename... Layout>
  HWY_INLINE void Add(std::span<const Panel> block, Layout&... layout) {
    BlockSums<Real> sums;
    Sum<Format>(block, sums, layout...);
    totals.Add(sums, pass.scale());
    pass.Relax(sums);
  }

  HWY_NOINLINE void AddStaged(std::span<const Panel> block, const Traversal& traversal,
                              RepeatedSigns& repeated) {
    Add<NativeFormat<Real>>(block, traversal, repeated);
  }

  HWY_INLINE void Write(const Traversal& traversal, Statistics& out) const {
    totals.WriteSummary(traversal.visited() * ValuesPerElement(traversal.type()),
                        traversal.repeats(), out);
  }
};

// Holds the totals of a weight whose type is otherwise summed in floats.
class WeightReduction {
 public:
  explicit WeightReduction(double (&sketch)[kSketchBuckets]) : floats_(sketch), sketch_(sketch) {}

  // Returns the block's part of the checksum.
  template <class Format>
  HWY_NOINLINE std::uint64_t Add(std::span<const Panel> block, const Traversal& traversal,
                                 RepeatedSigns& repeated) {
    WeightSums sums;
    // A block of floats may have been staged from another type.
    const bool is_half = sizeof(typename Format::Stored) == 2;
    SumWeightBlock(is_half ? traversal.type() : ElementType::kFloat32, block, traversal, repeated,
                   factors_, sums);
    floats_.pass = {};
    if (!floats_.pass.Accept(sums.plain))
      floats_.Sum<Format>(block, sums.plain, traversal, repeated);
    if (sums.plain.non_finite == 0) {
      Clear(sums.plain.sketch, kSketchBuckets);
      for (int bucket = 0; bucket < kSketchBuckets; ++bucket)
        sketch_[bucket] += sums.sketch[bucket];
    }
    floats_.totals.Add(sums.plain, floats_.pass.scale());
    return sums.checksum;
  }

  // The staged bits are not the weight's own, so their checksum is dropped.
  void AddStaged(std::span<const Panel> block, const Traversal& traversal,
                 RepeatedSigns& repeated) {
    Add<NativeFormat<float>>(block, traversal, repeated);
  }

  void Write(const Traversal& traversal, Statistics& out) const { floats_.Write(traversal, out); }

 private:
  Reduction<float> floats_;
  double* sketch_;
  RowFactors factors_;
};

// `kValues` of the type `Stored` make one element.
template <typename Stored, int kValues = 1, typename Real>
HWY_INLINE Source<Real> MakeSource(const TensorView& tensor, const Traversal& traversal,
                                   Decoder<Real> decode) {
  constexpr std::int64_t kSize = sizeof(Stored) * kValues;
  const bool aligned = reinterpret_cast<std::uintptr_t>(tensor.data) % sizeof(Stored) == 0;
  return {.decode = decode,
          .gather = Gather<kSize>,
          .stride = traversal.element_stride(),
          .in_place = aligned && traversal.element_stride() == kSize};
}

template <class Format>
HWY_INLINE auto SourceOf(const TensorView& tensor, const Traversal& traversal) {
  return MakeSource<typename Format::Stored>(tensor, traversal, DecodeRun<Format>);
}

template <float (*kDecode)(unsigned)>
HWY_INLINE Source<float> TableSourceOf(const TensorView& tensor, const Traversal& traversal) {
  return MakeSource<std::uint8_t>(tensor, traversal, DecodeByTable<kDecode>);
}

// `sources` has one source for each value of an element.
template <class Sums, typename Real>
HWY_NOINLINE void ReduceStagedInto(std::span<const Source<Real>> sources, Traversal& traversal,
                                   Statistics& out) {
  alignas(64) Real staged[kPlaneSize];
  Panel copies[Traversal::kMaxPanels];
  RepeatedSigns repeated;
  Sums reduction(out.sketch);
  const auto add = [&](const Source<Real>& source, std::span<Panel> block) HWY_ATTR {
    StageBlock(source, traversal.group().size, block, staged);
    reduction.AddStaged(block, traversal, repeated);
  };
  while (!traversal.done()) {
    const std::span<Panel> block = NextBlock(traversal, kStagedElements);
    if (sources.size() == 2) {
      std::ranges::transform(block, copies, [](Panel panel) {
        panel.bucket = (panel.bucket + kSecondValueBuckets) % kSketchBuckets;
        return panel;
      });
      add(sources[1], {copies, block.size()});
    }
    add(sources[0], block);
  }
  reduction.Write(traversal, out);
}

template <typename Real>
HWY_INLINE void ReduceStaged(std::span<const Source<Real>> sources, Traversal& traversal,
                             Statistics& out) {
  if constexpr (std::is_same_v<Real, float>) {
    if (traversal.checksum() != nullptr) {
      return ReduceStagedInto<WeightReduction>(sources, traversal, out);
    }
  }
  ReduceStagedInto<Reduction<Real>>(sources, traversal, out);
}

template <typename Real>
HWY_INLINE void ReduceStaged(const Source<Real>& source, Traversal& traversal, Statistics& out) {
  ReduceStaged(std::span(&source, 1), traversal, out);
}

HWY_INLINE void ReduceFloat4(const TensorView& tensor, Traversal& traversal, Statistics& out) {
  const Source<float> sources[] = {TableSourceOf<DecodeFirstFloat4>(tensor, traversal),
                                   TableSourceOf<DecodeSecondFloat4>(tensor, traversal)};
  ReduceStaged(std::span<const Source<float>>(sources), traversal, out);
}

template <class Format>
HWY_NOINLINE void ReduceInPlace(Traversal& traversal, Statistics& out) {
  RepeatedSigns repeated;
  Reduction<typename Format::Real> reduction(out.sketch);
  while (!traversal.done()) {
    reduction.template Add<Format>(NextBlock(traversal, kBlockElements), traversal, repeated);
  }
  reduction.Write(traversal, out);
}

template <class Format>
HWY_NOINLINE void ReduceWeightInPlace(Traversal& traversal, Statistics& out) {
  RepeatedSigns repeated;
  WeightReduction reduction(out.sketch);
  while (!traversal.done()) {
    *traversal.checksum() +=
        reduction.Add<Format>(traversal.NextBlock(kBlockElements), traversal, repeated);
  }
  reduction.Write(traversal, out);
}

template <class Format>
HWY_INLINE void ReduceFloats(const TensorView& tensor, Traversal& traversal, Statistics& out) {
  const auto source = SourceOf<Format>(tensor, traversal);
  if (!source.in_place) return ReduceStaged(source, traversal, out);
  if constexpr (std::is_same_v<typename Format::Real, float>) {
    if (traversal.checksum() != nullptr) return ReduceWeightInPlace<Format>(traversal, out);
  }
  ReduceInPlace<Format>(traversal, out);
}

template <class Format>
HWY_INLINE void ReduceNarrowIntegers(const TensorView& tensor, Traversal& traversal,
                                     Statistics& out) {
  ReduceStaged(SourceOf<Format>(tensor, traversal), traversal, out);
  ExactExtremes<typename Format::Stored>().Write(out);
}

template <typename Integer>
HWY_NOINLINE void ReduceWideIntegers(const TensorView& tensor, Traversal& traversal,
                                     Statistics& out) {
  const Source<double> source = SourceOf<IntegerFormat<Integer>>(tensor, traversal);
  alignas(64) double staged[kPlaneSize];
  Panel originals[Traversal::kMaxPanels];
  RepeatedSigns repeated;
  Reduction<double> reduction(out.sketch);
  ExactExtremes<Integer> extremes;
  while (!traversal.done()) {
    const std::span<Panel> block = NextBlock(traversal, kStagedElements);
    std::ranges::copy(block, originals);
    StageBlock(source, traversal.group().size, block, staged);
    reduction.AddStaged(block, traversal, repeated);
    if (reduction.totals.peak() >= extremes.kRoundedFrom) {
      extremes.Add({originals, block.size()}, traversal);
    }
  }
  reduction.Write(traversal, out);
  extremes.Write(out);
}

HWY_NOINLINE void ReduceComplex(const Source<double>& source, Traversal& traversal,
                                Statistics& out) {
  alignas(64) double staged[2 * kPlaneSize];
  RepeatedSigns repeated;
  double unused[kSketchBuckets];
  Reduction<double> magnitudes(unused);
  Reduction<double> projections(out.sketch);
  while (!traversal.done()) {
    const std::span<Panel> block = NextBlock(traversal, kStagedElements);
    StageBlock(source, traversal.group().size, block, staged);
    magnitudes.AddStaged(block, traversal, repeated);
    for (Panel& panel : block) panel.data += kPlaneSize * sizeof(double);
    projections.AddStaged(block, traversal, repeated);
  }
  magnitudes.Write(traversal, out);
}

template <class Part>
HWY_INLINE Source<double> ComplexSourceOf(const TensorView& tensor, const Traversal& traversal) {
  return MakeSource<typename Part::Stored, 2>(tensor, traversal, DecodeComplexRun<Part>);
}

HWY_NOINLINE void ReduceByTraversal(const TensorView& tensor, Statistics& out,
                                    std::uint64_t* checksum) {
  Traversal traversal(tensor, checksum);
  switch (tensor.type) {
    case ElementType::kBool:
      return ReduceNarrowIntegers<BoolFormat>(tensor, traversal, out);
    case ElementType::kInt8:
      return ReduceNarrowIntegers<IntegerFormat<std::int8_t>>(tensor, traversal, out);
    case ElementType::kInt16:
      return ReduceNarrowIntegers<IntegerFormat<std::int16_t>>(tensor, traversal, out);
    case ElementType::kInt32:
      return ReduceNarrowIntegers<IntegerFormat<std::int32_t>>(tensor, traversal, out);
    case ElementType::kInt64:
      return ReduceWideIntegers<std::int64_t>(tensor, traversal, out);
    case ElementType::kUint8:
      return ReduceNarrowIntegers<IntegerFormat<std::uint8_t>>(tensor, traversal, out);
    case ElementType::kUint16:
      return ReduceNarrowIntegers<IntegerFormat<std::uint16_t>>(tensor, traversal, out);
    case ElementType::kUint32:
      return ReduceNarrowIntegers<IntegerFormat<std::uint32_t>>(tensor, traversal, out);
    case ElementType::kUint64:
      return ReduceWideIntegers<std::uint64_t>(tensor, traversal, out);
    case ElementType::kFloat8E4M3:
      return ReduceStaged(SourceOf<Float8E4M3Format>(tensor, traversal), traversal, out);
    case ElementType::kFloat8E5M2:
      return ReduceStaged(SourceOf<Float8E5M2Format>(tensor, traversal), traversal, out);
    case ElementType::kFloat8E4M3Fnuz:
      return ReduceStaged(TableSourceOf<DecodeFloat8E4M3Fnuz>(tensor, traversal), traversal, out);
    case ElementType::kFloat8E5M2Fnuz:
      return ReduceStaged(TableSourceOf<DecodeFloat8E5M2Fnuz>(tensor, traversal), traversal, out);
    case ElementType::kFloat8E8M0:
      return ReduceStaged(TableSourceOf<DecodeFloat8E8M0>(tensor, traversal), traversal, out);
    case ElementType::kFloat4E2M1X2:
      return ReduceFloat4(tensor, traversal, out);
    case ElementType::kFloat16:
      return ReduceFloats<Float16Format>(tensor, traversal, out);
    case ElementType::kBfloat16:
      return ReduceFloats<Bfloat16Format>(tensor, traversal, out);
    case ElementType::kFloat32:
      return ReduceFloats<NativeFormat<float>>(tensor, traversal, out);
    case ElementType::kFloat64:
      return ReduceFloats<NativeFormat<double>>(tensor, traversal, out);
    case ElementType::kComplex32:
      return ReduceComplex(ComplexSourceOf<Float16Format>(tensor, traversal), traversal, out);
    case ElementType::kComplex64:
      return ReduceComplex(ComplexSourceOf<NativeFormat<float>>(tensor, traversal), traversal, out);
    case ElementType::kComplex128:
      return ReduceComplex(ComplexSourceOf<NativeFormat<double>>(tensor, traversal), traversal,
                           out);
    case ElementType::kUnknown:
      break;
  }
  out = {};
}

// Returns false if the tensor needs a Traversal.
template <class Format>
HWY_INLINE bool ReduceOnePanel(const TensorView& tensor, Statistics& out) {
  constexpr std::size_t kSize = sizeof(typename Format::Stored);
  const bool aligned = reinterpret_cast<std::uintptr_t>(tensor.data) % kSize == 0;
  Panel panel;
  if (!aligned || !AsOnePanel(tensor, kSize, panel)) return false;
  const int row_buckets = std::min(panel.rows, kSketchBuckets);
  const std::int64_t count = std::int64_t{panel.rows} * panel.columns;
  Reduction<float> reduction(out.sketch);
  reduction.Add<Format>({&panel, 1}, row_buckets);
  reduction.totals.WriteSummary(count, /*repeats=*/1, out);
  return true;
}

void ReduceAnyType(const TensorView& tensor, Statistics& out, std::uint64_t* checksum) {
  const ElementType type = tensor.type;
  // The loops prefetch only ahead of themselves. That leaves out the start, which is all of a small
  // tensor.
  const auto bytes = static_cast<std::int64_t>(ElementSize(type)) * tensor.ElementCount();
  for (std::int64_t line = 0; line < std::min(bytes, kPrefetchBytes); line += 64) {
    hwy::Prefetch(static_cast<const std::byte*>(tensor.data) + line);
  }
  if (checksum != nullptr) return ReduceByTraversal(tensor, out, checksum);
  if (type == ElementType::kFloat32 && ReduceOnePanel<NativeFormat<float>>(tensor, out)) return;
  if (type == ElementType::kBfloat16 && ReduceOnePanel<Bfloat16Format>(tensor, out)) return;
  if (type == ElementType::kFloat16 && ReduceOnePanel<Float16Format>(tensor, out)) return;
  ReduceByTraversal(tensor, out, nullptr);
}

}  // namespace
}  // namespace tensortap::stats::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensortap::stats {

void Reduce(const TensorView& tensor, InstructionSet set, Statistics& out,
            std::uint64_t* checksum) {
  TENSORTAP_FOR_INSTRUCTION_SET(set, ReduceAnyType)(tensor, out, checksum);
}

}  // namespace tensortap::stats
#endif  // HWY_ONCE
