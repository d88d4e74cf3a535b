#include "client/stats/matrix_copy.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "client/stats/transpose_tiles.h"
#include "client/stats/wide_transpose.h"

// clang-format off
#include "client/stats/highway_targets.h"
#include "hwy/highway.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tensortap::stats {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::int64_t kVectorBytes = 16;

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
inline void TransposeSquare(const std::byte* from, std::int64_t from_stride, std::byte* to,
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

template <std::int64_t kSize>
[[gnu::flatten]] void CopyStrided(const Matrix& matrix, std::byte* out) {
  if (kSize == 4 && matrix.row_stride == kSize && TransposeWide(matrix, out)) return;
  if constexpr (kSize < kVectorBytes) {
    constexpr std::int64_t kSide = kVectorBytes / kSize;
    if (matrix.row_stride == kSize && std::min(matrix.rows, matrix.columns) >= kSide) {
      TransposeByTiles<kSize, kSide, kSide, TransposeSquare<kSize>>(matrix, out);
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
