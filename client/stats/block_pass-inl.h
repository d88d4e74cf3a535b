// These are the inner loops. Each makes one pass over a block whose rows are contiguous and aligned
// for their elements.

// Highway includes this file once for each instruction set, so its guard toggles.
#if defined(TENSORTAP_CLIENT_STATS_BLOCK_PASS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORTAP_CLIENT_STATS_BLOCK_PASS_INL_H_
#undef TENSORTAP_CLIENT_STATS_BLOCK_PASS_INL_H_
#else
#define TENSORTAP_CLIENT_STATS_BLOCK_PASS_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "client/stats/accumulator-inl.h"
#include "client/stats/formats-inl.h"
#include "client/stats/totals.h"
#include "client/stats/traversal.h"
#include "hwy/cache_control.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tensortap::stats::HWY_NAMESPACE {

// Hardware prefetchers stop at each page, and the arithmetic leaves them little slack.
inline constexpr std::ptrdiff_t kPrefetchBytes = 2048;

// Zeroes whole chunks. The compiler would otherwise call memset or emit `rep stos`, either of which
// is slow to start.
template <typename Real>
HWY_INLINE void Clear(Real* sums, int count) {
  const Tag<Real> d;
  Vector<Real> zero = hn::Zero(d);
#if HWY_ARCH_X86
  asm("" : "+x"(zero.raw));
#endif
  for (const Real* end = sums + count; sums != end; sums += kChunk) {
    for (int lane = 0; lane < kChunk; lane += kLanes<Real>) hn::StoreU(zero, d, sums + lane);
  }
}

// Feeds whole chunks to `accumulator` and `sketch`, and moves the pointers past them.
template <class Format, int kChunks, class Accumulator, class Sketch>
HWY_INLINE void AddChunks(const std::byte*& data, const float*& signs, Accumulator& accumulator,
                          Sketch& sketch) {
  using Real = Format::Real;
  constexpr int kCount = kChunks * kParts<Real>;
  constexpr std::ptrdiff_t kPartBytes = kLanes<Real> * sizeof(typename Format::Stored);
  for (std::ptrdiff_t line = 0; line < kCount * kPartBytes; line += 64) {
    hwy::Prefetch(data + kPrefetchBytes + line);
  }
  Vector<Real> parts[kCount];
  for (int part = 0; part < kCount; ++part) {
    parts[part] = LoadElements<Format>(data + (part * kPartBytes));
  }
  accumulator.template AddChunks<typename Format::Stored>(data, parts);
  for (int part = 0; part < kCount; ++part, signs += kLanes<Real>) {
    sketch.Add(part % kParts<Real>, parts[part], LoadSigns<Real>(signs));
    if ((part + 1) % kParts<Real> == 0) sketch.NextChunk();
  }
  data += kCount * kPartBytes;
}

template <class Format, class Accumulator, class Sketch>
HWY_INLINE void AddRow(const std::byte* data, const float* signs, int length,
                       Accumulator& accumulator, Sketch& sketch) {
  using Real = Format::Real;
  constexpr std::ptrdiff_t kWidth = kLanes<Real>;
  constexpr std::ptrdiff_t kPartBytes = kWidth * sizeof(typename Format::Stored);
  constexpr int kStep = kChunksPerStep<Real>;
  int chunks = length / kChunk;
  for (; chunks >= kStep; chunks -= kStep) {
    AddChunks<Format, kStep>(data, signs, accumulator, sketch);
  }
  for (; chunks > 0; --chunks) AddChunks<Format, 1>(data, signs, accumulator, sketch);
  const int rest = length & (kChunk - 1);
  if (rest == 0) return;
#pragma GCC unroll 8
  for (int part = 0; part < kParts<Real>; ++part) {
    const int count = rest - (part * kLanes<Real>);
    if (count <= 0) break;
    Vector<Real> elements;
    if (count >= kWidth) {
      elements = LoadElements<Format>(data + (part * kPartBytes));
      accumulator.AddVector(elements);
    } else {
      elements = LoadFirstElements<Format>(data + (part * kPartBytes), count);
      accumulator.AddFirst(elements, count);
    }
    sketch.Add(part, elements, LoadSigns<Real>(signs + (part * kWidth)));
  }
}

// Holds the sketch of one row of single elements, as if the row began in bucket 0 with the sign +1.
template <typename Real>
class RowSketch {
 public:
  HWY_INLINE RowSketch() {
    for (Vector<Real>& part : parts_) part = hn::Zero(Tag<Real>());
  }
  HWY_INLINE void Add(int part, Vector<Real> elements, Vector<Real> signs) {
    parts_[part] = hn::MulAdd(elements, signs, parts_[part]);
  }
  HWY_INLINE void NextChunk() {}

  HWY_INLINE void AddTo(Real* sums, Vector<Real> sign) const {
    const Tag<Real> d;
    for (int part = 0; part < kParts<Real>; ++part, sums += kLanes<Real>) {
      hn::Store(hn::MulAdd(parts_[part], sign, hn::Load(d, sums)), d, sums);
    }
  }

 private:
  Vector<Real> parts_[kParts<Real>];
};

// Rotates line b of `lines` by b lanes, and adds up the first `count`. One more line must be
// readable.
template <typename Real>
HWY_INLINE void SumRotated(const Real* lines, int count, Real* sketch) {
  const Tag<Real> d;
  for (int first = 0; first < kChunk; first += kLanes<Real>) {
    Vector<Real> sum = hn::Load(d, lines + first);
    Vector<Real> source = hn::Iota(d, first);
    const Real* shifted = lines + first;
    for (int line = 1; line < count; ++line) {
      shifted += kChunk - 1;
      source = hn::Sub(source, hn::Set(d, 1));
      sum = hn::Add(sum, hn::IfNegativeThenElse(source, hn::LoadU(d, shifted + kChunk),
                                                hn::LoadU(d, shifted)));
    }
    hn::Store(sum, d, sketch + first);
  }
}

// Adds each row's sketch to the line for the bucket that the row begins in.
template <class Format, class Accumulator, typename Real>
HWY_INLINE void AddPanel(const Panel& panel, int columns, Accumulator& accumulator, Real* lines) {
  // The members are copied, since the compiler must assume that a vector store changes `panel`.
  const std::byte* data = panel.data;
  const std::int64_t row_stride = panel.row_stride;
  const float* column_signs = panel.column_signs;
  const float* const end = panel.row_signs + panel.rows;
  const Vector<Real> sign = hn::Set(Tag<Real>(), panel.sign);
  std::size_t line = std::size_t{panel.bucket} * kChunk;
  for (const float* row_sign = panel.row_signs; row_sign != end; ++row_sign, data += row_stride) {
    RowSketch<Real> sketch;
    AddRow<Format>(data, column_signs, columns, accumulator, sketch);
    sketch.AddTo(lines + line, hn::Mul(sign, hn::Set(Tag<Real>(), *row_sign)));
    line = (line + kChunk) % (kSketchBuckets * kChunk);
  }
}

// Sums a block whose groups are single elements. Rows that begin in the same bucket share a line
// of sums, so lanes are rotated once for each block instead of once for each row.
template <class Format, bool kCareful, typename Real = Format::Real>
HWY_NOINLINE void SumRows(std::span<const Panel> block, int row_buckets, Real scale,
                          BlockSums<Real>& sums) {
  alignas(64) Real lines[(kSketchBuckets + 1) * kChunk];
  Clear(lines, (row_buckets + 1) * kChunk);
  Accumulator<Real, kCareful> accumulator(scale);
  for (const Panel& panel : block) {
    // Short rows can't hide the cost of a loop and a remainder, so these get code without them.
    if (!kCareful && panel.columns == kChunk) {
      AddPanel<Format>(panel, kChunk, accumulator, lines);
    } else if (!kCareful && panel.columns == kChunk / 2) {
      AddPanel<Format>(panel, kChunk / 2, accumulator, lines);
    } else if (!kCareful && panel.columns % kChunk == 0) {
      AddPanel<Format>(panel, panel.columns & -kChunk, accumulator, lines);
    } else {
      AddPanel<Format>(panel, panel.columns, accumulator, lines);
    }
  }
  accumulator.Finish(sums);
  SumRotated(lines, row_buckets, sums.sketch);
}

// Holds a row's column signs, each repeated for every element of a group. Most panels of a tensor
// have the same signs, so the last ones are kept.
class RepeatedSigns {
 public:
  HWY_INLINE const float* For(const Panel& panel, int group_size) {
    if (panel.column_signs == source_ && panel.columns <= columns_) return signs_;
    source_ = panel.column_signs;
    columns_ = panel.columns;
    const Tag<float> d;
    float* out = signs_;
    for (int column = 0; column < panel.columns; ++column, out += group_size) {
      const Vector<float> sign = hn::Set(d, panel.column_signs[column]);
      for (int lane = 0; lane < group_size; lane += kLanes<float>) hn::StoreU(sign, d, out + lane);
    }
    hn::StoreU(hn::Zero(d), d, out);  // A row's last vector reads past its end.
    return signs_;
  }

 private:
  const float* source_ = nullptr;
  int columns_ = 0;
  alignas(64) float signs_[kMaxRowLength + kChunk];
};

// Adds one row of groups to sums that have a place for each element of 16 consecutive groups,
// after which the buckets repeat.
template <typename Real>
class GroupedRowSketch {
 public:
  HWY_INLINE GroupedRowSketch(Real* sums, int period, Real sign)
      : sign_(hn::Set(Tag<Real>(), sign)), begin_(sums), end_(sums + period), next_(sums) {}

  HWY_INLINE void Add(int part, Vector<Real> elements, Vector<Real> signs) {
    const Tag<Real> d;
    Real* sums = next_ + (part * kLanes<Real>);
    hn::StoreU(hn::MulAdd(elements, hn::Mul(signs, sign_), hn::LoadU(d, sums)), d, sums);
  }
  HWY_INLINE void NextChunk() {
    next_ += kChunk;
    if (next_ == end_) next_ = begin_;
  }

 private:
  Vector<Real> sign_;
  Real* begin_;
  Real* end_;
  Real* next_;
};

// `places` holds two periods of sums, as a row may begin anywhere in the first.
template <typename Real>
HWY_NOINLINE void SumPlaces(const Real* places, const Group& group, Real* sketch) {
  const int period = kSketchBuckets * group.size;
  std::fill_n(sketch, kSketchBuckets, 0);
  for (int element = 0; element < group.size; ++element) {
    const Real sign = group.signs[element];
    const unsigned bucket = group.buckets[element];
    const Real* place = places + element;
    for (unsigned column = 0; column < kSketchBuckets; ++column, place += group.size) {
      sketch[(bucket + column) % kSketchBuckets] += sign * (place[0] + place[period]);
    }
  }
}

// Sums a block whose groups have several elements, with vectors that run across the groups.
template <class Format, bool kCareful, typename Real = Format::Real>
HWY_NOINLINE void SumGroupedRows(std::span<const Panel> block, const Group& group,
                                 RepeatedSigns& repeated, Real scale, BlockSums<Real>& sums) {
  const int group_size = group.size;
  const int period = kSketchBuckets * group_size;
  alignas(64) Real places[2 * kSketchBuckets * kMaxGroupSize];
  Clear(places, 2 * period);
  Accumulator<Real, kCareful> accumulator(scale);
  for (const Panel panel : block) {
    const float* signs = repeated.For(panel, group_size);
    const std::byte* data = panel.data;
    for (int row = 0; row < panel.rows; ++row, data += panel.row_stride) {
      GroupedRowSketch<Real> sketch(places + ((panel.bucket + row) % kSketchBuckets * group_size),
                                    period, panel.sign * panel.row_signs[row]);
      AddRow<Format>(data, signs, panel.columns * group_size, accumulator, sketch);
    }
  }
  accumulator.Finish(sums);
  SumPlaces(places, group, sums.sketch);
}

// Sums a block in the way that `pass` says.
template <class Format, typename Real = Format::Real>
HWY_INLINE void SumBlock(std::span<const Panel> block, int row_buckets,
                         const PassChoice<Real>& pass, BlockSums<Real>& sums) {
  const auto sum = pass.careful() ? SumRows<Format, true> : SumRows<Format, false>;
  sum(block, row_buckets, pass.scale(), sums);
}

template <class Format, typename Real = Format::Real>
HWY_INLINE void SumBlock(std::span<const Panel> block, const Traversal& traversal,
                         RepeatedSigns& repeated, const PassChoice<Real>& pass,
                         BlockSums<Real>& sums) {
  if (traversal.group().size == 1) {
    SumBlock<Format>(block, traversal.row_buckets(), pass, sums);
  } else {
    const auto sum = pass.careful() ? SumGroupedRows<Format, true> : SumGroupedRows<Format, false>;
    sum(block, traversal.group(), repeated, pass.scale(), sums);
  }
}

}  // namespace tensortap::stats::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TENSORTAP_CLIENT_STATS_BLOCK_PASS_INL_H_
