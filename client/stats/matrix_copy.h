#pragma once

#include <cstddef>
#include <cstdint>

namespace tensortap::stats {

// A transpose takes this much of each column at a time, because memory delivers cache lines in
// pairs.
inline constexpr std::int64_t kBandBytes = 128;

// Describes elements in equally spaced rows. Strides are in bytes.
struct Matrix {
  const std::byte* data;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

// Copies a matrix's elements to `out`, row after row.
void CopyMatrix(const Matrix& matrix, std::int64_t element_size, std::byte* out);

}  // namespace tensortap::stats
