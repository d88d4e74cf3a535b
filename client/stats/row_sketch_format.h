// Defines the sketch of one token's row, as docs/reference/tokens.md describes it. The code
// compiles for the GPU too.
//
// Column j is multiplied by w^j, for a fixed complex w of length 1, and added to bucket j mod 8.
// Moving a row to other columns therefore only turns and renumbers its buckets, so the sketch of a
// fused projection follows from those of its parts. Random signs would not allow that.
#pragma once

#include <cstdint>
#include <numbers>

#include "proto/abi/statistics.h"

namespace tensortap {

inline constexpr int kRowBuckets = 8;
// w is 237/1021 of a turn. Columns that lie a usual head size or width apart then differ by at
// least an eighth of a turn, so swapping two heads changes the sketch.
inline constexpr int kRowPeriod = 1021;
inline constexpr int kRowTurn = 237;

struct RowSketch {
  float real[kRowBuckets];
  float imaginary[kRowBuckets];
  float sum;  // The buckets nearly cancel an error that is the same in every column.
  float sum_of_squares;
};

// Describes a tensor as rows. The axes are the batch, the tokens, and two that number the columns.
struct RowsView {
  [[nodiscard]] constexpr std::int64_t rows() const { return shape[0] * shape[1]; }
  [[nodiscard]] constexpr std::int64_t width() const { return shape[2] * shape[3]; }
  // Returns how many elements lie between `data` and the start of a row.
  [[nodiscard]] constexpr std::int64_t OffsetOf(std::int64_t row) const {
    return (row / shape[1] * strides[0]) + (row % shape[1] * strides[1]);
  }
  // Returns whether our kernels can read the rows. The framework's operators read the others.
  [[nodiscard]] constexpr bool SuitsKernels() const {
    return strides[3] == 1 && (type == ElementType::kFloat32 || type == ElementType::kBfloat16 ||
                               type == ElementType::kFloat16);
  }

  const void* data;
  ElementType type;
  std::int64_t shape[4];
  std::int64_t strides[4];
};

// Entry j holds w^j. There are two periods, so that a kernel may read one from any place.
struct RowPhases {
  float real[2 * kRowPeriod];
  float imaginary[2 * kRowPeriod];
};

inline constexpr RowPhases kRowPhases = [] {
  // This sums the series of w, because std::cos can't run at compile time.
  constexpr double kAngle = 2 * std::numbers::pi * kRowTurn / kRowPeriod;
  double turn[2] = {};
  double term = 1;
  for (int power = 0; power < 30; ++power) {
    turn[power % 2] += power % 4 < 2 ? term : -term;
    term *= kAngle / (power + 1);
  }
  RowPhases phases{};
  double real = 1;
  double imaginary = 0;
  for (int column = 0; column < kRowPeriod; ++column) {
    phases.real[column] = phases.real[column + kRowPeriod] = static_cast<float>(real);
    phases.imaginary[column] = phases.imaginary[column + kRowPeriod] =
        static_cast<float>(imaginary);
    const double next_real = (real * turn[0]) - (imaginary * turn[1]);
    imaginary = (real * turn[1]) + (imaginary * turn[0]);
    real = next_real;
  }
  return phases;
}();

}  // namespace tensortap
