#include "client/stats/matrix_copy.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

// clang-format off
#include "client/stats/highway_targets.h"
#include "hwy/cache_control.h"
#include "hwy/highway.h"
// clang-format on

// Only the baseline instruction set is used, because the cache limits a transpose and the shuffles
// don't.
HWY_BEFORE_NAMESPACE();
namespace tensortap::stats {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::int64_t kVectorBytes = 16;
constexpr std::int64_t kLineBytes = 64;

template <std::int64_t kSize>
void CopyElements(const Matrix matrix, std::byte* out) {
  for (std::int64_t row = 0; row < matrix.rows; ++row) {
    const std::byte* from = matrix.data + (row * matrix.row_stride);
#pragma GCC unroll 4
    for (std::int64_t column = 0; column < matrix.columns; ++column, out += kSize) {
      std::memcpy(out, from + (column * matrix.column_stride), kSize);
    }
  }
}

// Transposes a square whose side is one vector.
template <std::int64_t kSize>
HWY_INLINE void TransposeSquare(const std::byte* from, std::int64_t from_stride, std::byte* to,
                                std::int64_t to_stride) {
  constexpr int kSide = kVectorBytes / kSize;
  const hn::Full128<std::uint8_t> bytes;
  const hn::Full128<hwy::UnsignedFromSize<kSize>> d;
  hn::Vec<decltype(d)> lines[kSide];
  for (int line = 0; line < kSide; ++line, from += from_stride) {
    lines[line] = hn::BitCast(d, hn::LoadU(bytes, reinterpret_cast<const std::uint8_t*>(from)));
  }
#pragma GCC unroll 4
  for (int round = 1; round < kSide; round *= 2) {
    hn::Vec<decltype(d)> mixed[kSide];
    for (int line = 0; line < kSide; line += 2) {
      mixed[line] = hn::InterleaveLower(d, lines[line / 2], lines[(line + kSide) / 2]);
      mixed[line + 1] = hn::InterleaveUpper(d, lines[line / 2], lines[(line + kSide) / 2]);
    }
    for (int line = 0; line < kSide; ++line) lines[line] = mixed[line];
  }
  for (int line = 0; line < kSide; ++line, to += to_stride) {
    hn::StoreU(hn::BitCast(bytes, lines[line]), bytes, reinterpret_cast<std::uint8_t*>(to));
  }
}

// Transposes a matrix whose columns are contiguous. It works down one band of rows at a time, so
// that each cache line is fetched once. Squares at the edges overlap their neighbours.
template <std::int64_t kSize>
void Transpose(const Matrix matrix, std::byte* out) {
  constexpr std::int64_t kSide = kVectorBytes / kSize;
  constexpr std::int64_t kBand = kBandBytes / kSize;
  constexpr std::int64_t kColumnsAhead = 16;
  const std::int64_t out_stride = matrix.columns * kSize;
  for (std::int64_t band = 0; band < matrix.rows; band += kBand) {
    const std::int64_t band_end = std::min(band + kBand, matrix.rows);
    for (std::int64_t next_column = 0; next_column < matrix.columns; next_column += kSide) {
      const std::int64_t column = std::min(next_column, matrix.columns - kSide);
      const std::byte* from = matrix.data + (column * matrix.column_stride);
      for (std::int64_t ahead = kColumnsAhead; ahead < kColumnsAhead + kSide; ++ahead) {
        const std::byte* last = from + (ahead * matrix.column_stride) + (band_end * kSize) - 1;
        hwy::Prefetch(last - kLineBytes);
        hwy::Prefetch(last);
      }
      for (std::int64_t next_row = band; next_row < band_end; next_row += kSide) {
        const std::int64_t row = std::min(next_row, matrix.rows - kSide);
        TransposeSquare<kSize>(from + (row * kSize), matrix.column_stride,
                               out + (row * out_stride) + (column * kSize), out_stride);
      }
    }
  }
}

template <std::int64_t kSize>
void CopyStrided(const Matrix& matrix, std::byte* out) {
  if constexpr (kSize < kVectorBytes) {
    const bool holds_a_square = std::min(matrix.rows, matrix.columns) >= kVectorBytes / kSize;
    if (matrix.row_stride == kSize && holds_a_square) {
      Transpose<kSize>(matrix, out);
      return;
    }
  }
  CopyElements<kSize>(matrix, out);
}

void CopyRows(const Matrix matrix, std::int64_t row_bytes, std::byte* out) {
  for (std::int64_t row = 0; row < matrix.rows; ++row, out += row_bytes) {
    std::memcpy(out, matrix.data + (row * matrix.row_stride), row_bytes);
  }
}

}  // namespace

void CopyMatrix(const Matrix& matrix, std::int64_t element_size, std::byte* out) {
  if (matrix.column_stride == element_size) {
    return CopyRows(matrix, matrix.columns * element_size, out);
  }
  switch (element_size) {
    case 1:
      return CopyStrided<1>(matrix, out);
    case 2:
      return CopyStrided<2>(matrix, out);
    case 4:
      return CopyStrided<4>(matrix, out);
    case 8:
      return CopyStrided<8>(matrix, out);
    case 16:
      return CopyStrided<16>(matrix, out);
    default:
      return;
  }
}

}  // namespace tensortap::stats
HWY_AFTER_NAMESPACE();
