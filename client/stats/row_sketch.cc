#include "client/stats/row_sketch.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "client/stats/float_environment.h"

namespace tensortap {
namespace {

using Floats [[gnu::vector_size(4 * kRowBuckets)]] = float;
using Doubles [[gnu::vector_size(8 * kRowBuckets)]] = double;
using Words [[gnu::vector_size(4 * kRowBuckets)]] = std::uint32_t;
using Halves [[gnu::vector_size(2 * kRowBuckets)]] = std::uint16_t;

// Floats are summed for this many columns, and then added to doubles.
constexpr std::int64_t kBlockColumns = 1008;
static_assert(kBlockColumns % (2 * kRowBuckets) == 0 && kBlockColumns <= kRowPeriod);

template <ElementType Type>
using Stored = std::conditional_t<Type == ElementType::kFloat32, float, std::uint16_t>;

// Vectors are passed by reference, because passing them by value depends on the instruction set.
template <ElementType Type>
[[gnu::always_inline]] inline void Load(const Stored<Type>* elements, Floats& values) {
  if constexpr (Type == ElementType::kFloat32) {
    std::memcpy(&values, elements, sizeof values);
  } else {
    Halves halves;
    std::memcpy(&halves, elements, sizeof halves);
    Words bits = __builtin_convertvector(halves, Words) << 16;
    if constexpr (Type == ElementType::kFloat16) {
      // Moved into a float's fields, a finite float16 is 2^112 times too small.
      const Words magnitude = (bits & 0x7FFF0000) >> 3;
      const Floats scaled = __builtin_bit_cast(Floats, magnitude) * 0x1p112F;
      const Words non_finite = __builtin_bit_cast(Words, magnitude >= 0x0F800000) & 0x7F800000;
      bits = __builtin_bit_cast(Words, scaled) | non_finite | (bits & 0x80000000);
    }
    values = __builtin_bit_cast(Floats, bits);
  }
}

struct BlockSums {
  template <ElementType Type>
  [[gnu::always_inline]] void Add(const Stored<Type>* elements, std::int64_t phase) {
    Floats values;
    Floats factors;
    Load<Type>(elements, values);
    Load<ElementType::kFloat32>(kRowPhases.real + phase, factors);
    real += values * factors;
    Load<ElementType::kFloat32>(kRowPhases.imaginary + phase, factors);
    imaginary += values * factors;
    sum += values;
    squares += values * values;
  }

  Floats real = {};
  Floats imaginary = {};
  Floats sum = {};
  Floats squares = {};
};

class RowSums {
 public:
  // Adds up to kBlockColumns elements, of which the first is in `column`.
  template <ElementType Type>
  [[gnu::always_inline]] void Add(const Stored<Type>* elements, std::int64_t count,
                                  std::int64_t column) {
    const std::int64_t phase = column % kRowPeriod;
    BlockSums even;
    BlockSums odd;  // With two sets of sums, an addition need not wait for the one before.
    std::int64_t at = 0;
    for (; at + kPair <= count; at += kPair) {
      even.Add<Type>(elements + at, phase + at);
      odd.Add<Type>(elements + at + kRowBuckets, phase + at + kRowBuckets);
    }
    if (at < count) {
      Stored<Type> rest[kPair] = {};
      std::memcpy(rest, elements + at, (count - at) * sizeof rest[0]);
      even.Add<Type>(rest, phase + at);
      odd.Add<Type>(rest + kRowBuckets, phase + at + kRowBuckets);
    }
    sum_ += __builtin_convertvector(even.sum + odd.sum, Doubles);
    squares_ += __builtin_convertvector(even.squares + odd.squares, Doubles);
    const auto real = __builtin_convertvector(even.real + odd.real, Doubles);
    const auto imaginary = __builtin_convertvector(even.imaginary + odd.imaginary, Doubles);
    if (column % kRowBuckets == 0) {
      real_ += real;
      imaginary_ += imaginary;
      return;
    }
    for (int lane = 0; lane < kRowBuckets; ++lane) {
      real_[(column + lane) % kRowBuckets] += real[lane];
      imaginary_[(column + lane) % kRowBuckets] += imaginary[lane];
    }
  }

  [[gnu::always_inline]] void Finish(RowSketch& sketch) const {
    double sum = 0;
    double squares = 0;
    for (int bucket = 0; bucket < kRowBuckets; ++bucket) {
      sketch.real[bucket] = static_cast<float>(real_[bucket]);
      sketch.imaginary[bucket] = static_cast<float>(imaginary_[bucket]);
      sum += sum_[bucket];
      squares += squares_[bucket];
    }
    sketch.sum = static_cast<float>(sum);
    sketch.sum_of_squares = static_cast<float>(squares);
  }

 private:
  static constexpr std::int64_t kPair = std::int64_t{2} * kRowBuckets;

  Doubles real_ = {};
  Doubles imaginary_ = {};
  Doubles sum_ = {};
  Doubles squares_ = {};
};

template <ElementType Type>
[[gnu::always_inline]] inline void SketchAs(const RowsView& view, RowSketch* sketches) {
  const std::int64_t length = view.shape[3];
  for (std::int64_t row = 0; row < view.rows(); ++row) {
    const auto* elements = static_cast<const Stored<Type>*>(view.data) + view.OffsetOf(row);
    RowSums sums;
    for (std::int64_t run = 0; run < view.shape[2]; ++run) {
      for (std::int64_t at = 0; at < length; at += kBlockColumns) {
        sums.Add<Type>(elements + (run * view.strides[2]) + at,
                       std::min(kBlockColumns, length - at), (run * length) + at);
      }
    }
    sums.Finish(sketches[row]);
  }
}

[[gnu::always_inline]] inline void Sketch(const RowsView& view, RowSketch* sketches) {
  if (view.type == ElementType::kFloat32) return SketchAs<ElementType::kFloat32>(view, sketches);
  if (view.type == ElementType::kFloat16) return SketchAs<ElementType::kFloat16>(view, sketches);
  SketchAs<ElementType::kBfloat16>(view, sketches);
}

#ifdef __x86_64__
[[gnu::target("avx2,fma")]]
#endif
void SketchWithAvx2(const RowsView& view, RowSketch* sketches) {
  Sketch(view, sketches);
}

}  // namespace

void SketchRows(const RowsView& view, InstructionSet set, RowSketch* sketches) {
  const stats::ScopedIeeeArithmetic ieee;
  set == InstructionSet::kBaseline ? Sketch(view, sketches) : SketchWithAvx2(view, sketches);
}

}  // namespace tensortap
