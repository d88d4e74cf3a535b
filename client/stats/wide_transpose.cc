#include "client/stats/wide_transpose.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "client/stats/instruction_set.h"
#include "client/stats/transpose_tiles.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace tensortap::stats {

#ifdef __x86_64__
namespace {

constexpr std::int64_t kSize = 4;
constexpr std::int64_t kSide = 8;

// Four rows of eight columns. Loading by halves spares the shuffles that cross them.
[[gnu::target("avx2")]] inline void TransposeHalfSquare(const std::byte* from,
                                                        std::int64_t from_stride, std::byte* to,
                                                        std::int64_t to_stride) {
  __m256 columns[4];
  for (int column = 0; column < 4; ++column) {
    columns[column] =
        _mm256_loadu2_m128(reinterpret_cast<const float*>(from + ((column + 4) * from_stride)),
                           reinterpret_cast<const float*>(from + (column * from_stride)));
  }
  const __m256 pairs[] = {
      _mm256_unpacklo_ps(columns[0], columns[1]), _mm256_unpacklo_ps(columns[2], columns[3]),
      _mm256_unpackhi_ps(columns[0], columns[1]), _mm256_unpackhi_ps(columns[2], columns[3])};
  for (int row = 0; row < 4; row += 2) {
    _mm256_storeu_ps(reinterpret_cast<float*>(to + (row * to_stride)),
                     _mm256_shuffle_ps(pairs[row], pairs[row + 1], 0x44));
    _mm256_storeu_ps(reinterpret_cast<float*>(to + ((row + 1) * to_stride)),
                     _mm256_shuffle_ps(pairs[row], pairs[row + 1], 0xEE));
  }
}

// A 3x3 kernel's nine columns, where a second square would be nearly all waste.
[[gnu::target("avx2")]] void TransposeNineColumns(const Matrix matrix, std::byte* out) {
  constexpr std::int64_t kOutStride = (kSide + 1) * kSize;
  for (std::int64_t next_row = 0; next_row < matrix.rows; next_row += 4) {
    const std::int64_t row = std::min(next_row, matrix.rows - 4);
    const std::byte* from = matrix.data + (row * kSize);
    std::byte* to = out + (row * kOutStride);
    // The next matrix usually follows this one.
    const std::byte* ahead =
        matrix.data + ((kSide + 1) * matrix.column_stride) + (row * kOutStride);
    for (int line = 0; line < 3; ++line) __builtin_prefetch(ahead + (64 * line));
    TransposeHalfSquare(from, matrix.column_stride, to, kOutStride);
    for (int line = 0; line < 4; ++line) {
      std::memcpy(to + (line * kOutStride) + (kSide * kSize),
                  from + (kSide * matrix.column_stride) + (line * kSize), kSize);
    }
  }
}

[[gnu::target("avx2"), gnu::flatten]] void TransposeInBands(const Matrix& matrix, std::byte* out) {
  TransposeByTiles<kSize, 4, kSide, TransposeHalfSquare>(matrix, out);
}

}  // namespace

bool TransposeWide(const Matrix& matrix, std::byte* out) {
  if (matrix.rows < 4 || matrix.columns < kSide || BestInstructionSet() < InstructionSet::kAvx2) {
    return false;
  }
  matrix.columns == kSide + 1 ? TransposeNineColumns(matrix, out) : TransposeInBands(matrix, out);
  return true;
}

#else

bool TransposeWide(const Matrix& /*matrix*/, std::byte* /*out*/) { return false; }

#endif

}  // namespace tensortap::stats
