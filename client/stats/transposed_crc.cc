#include "client/stats/transposed_crc.h"

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "client/stats/crc32.h"
#include "client/stats/matrix_copy.h"

#ifdef __x86_64__
#include <immintrin.h>

#include "client/stats/crc_folding.h"

#define TENSORTAP_WIDE gnu::target("avx2,pclmul,vpclmulqdq")

namespace tensortap::stats {
namespace {

constexpr std::int64_t kSize = 4;
constexpr std::int64_t kTileRows = 4;
constexpr std::int64_t kTileColumns = 8;
constexpr std::int64_t kVectorBytes = kTileColumns * kSize;
// Below these sizes, the fixed costs for each tensor and for each row outweigh the gain.
constexpr std::int64_t kMinElements = 4096;
constexpr std::int64_t kMinColumns = 24;

[[TENSORTAP_WIDE]] __m256i Factors(std::int64_t first_half, std::int64_t second_half) {
  return _mm256_setr_epi64x(first_half, second_half, first_half, second_half);
}

// Loading by halves spares the shuffles that cross them.
[[TENSORTAP_WIDE, gnu::always_inline]] inline void LoadTile(const std::byte* from,
                                                            std::int64_t column_stride,
                                                            __m256i (&rows)[kTileRows]) {
  __m256i columns[4];
  for (int column = 0; column < 4; ++column) {
    columns[column] =
        _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(from + ((column + 4) * column_stride)),
                            reinterpret_cast<const __m128i*>(from + (column * column_stride)));
  }
  const __m256i pairs[] = {
      _mm256_unpacklo_epi32(columns[0], columns[1]), _mm256_unpacklo_epi32(columns[2], columns[3]),
      _mm256_unpackhi_epi32(columns[0], columns[1]), _mm256_unpackhi_epi32(columns[2], columns[3])};
  for (int row = 0; row < kTileRows; row += 2) {
    rows[row] = _mm256_unpacklo_epi64(pairs[row], pairs[row + 1]);
    rows[row + 1] = _mm256_unpackhi_epi64(pairs[row], pairs[row + 1]);
  }
}

// A 3x3 filter's rows are too short to fold one by one, so four are taken at a time. Each is one
// element and one vector, and the four single elements are moved into the last vector.
[[TENSORTAP_WIDE]] std::uint32_t CrcOfNineColumns(const RowMajorLayout& layout,
                                                  std::int64_t matrices) {
  constexpr std::int64_t kRow = kSize + kVectorBytes;
  constexpr std::int64_t kGroup = kTileRows * kRow;
  constexpr std::int64_t kLast = kGroup - kVectorBytes;
  constexpr std::int64_t kFactors[] = {FoldFactor(kLast),
                                       FoldFactor(kLast - kRow),
                                       FoldFactor(kLast + 16 - (2 * kRow)),
                                       FoldFactor(kLast + 16 - (3 * kRow)),
                                       FoldFactor(kGroup),
                                       FoldFactor(kGroup - 8)};
  const __m256i into_last = _mm256_setr_epi64x(kFactors[0], kFactors[1], kFactors[2], kFactors[3]);
  const __m256i next_group = Factors(kFactors[4], kFactors[5]);
  __m256i folded[kTileRows] = {};
  for (std::int64_t number = 0; number < matrices; ++number) {
    const Matrix matrix = layout.MatrixAt(number);
    const std::byte* next_matrix = matrix.data + (matrix.columns * matrix.column_stride);
    for (std::int64_t top = 0; top < matrix.rows; top += kTileRows) {
      for (int line = 0; line < 3; ++line)
        __builtin_prefetch(next_matrix + (top * kRow) + (64 * line));
      const std::byte* from = matrix.data + (top * kSize);
      __m256i rows[kTileRows];
      LoadTile(from + matrix.column_stride, matrix.column_stride, rows);
      const __m128i singles = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
      rows[kTileRows - 1] = FoldBy(_mm256_cvtepu32_epi64(singles), into_last, rows[kTileRows - 1]);
      for (int row = 0; row < kTileRows; ++row)
        folded[row] = FoldBy(folded[row], next_group, rows[row]);
    }
  }
  std::byte group[kGroup] = {};
  for (int row = 0; row < kTileRows; ++row) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(group + (row * kRow) + kSize), folded[row]);
  }
  return AdvanceCrc(CrcMethod::kHardware, 0, group, kGroup);
}

// Folds each row of a band into one vector, which stands at the row's end.
[[TENSORTAP_WIDE]] void FoldBand(const Matrix band, __m256i* folded) {
  constexpr std::int64_t kFactors[] = {FoldFactor(kVectorBytes), FoldFactor(kVectorBytes - 8)};
  constexpr std::int64_t kColumnsAhead = 16;
  const __m256i next_vector = Factors(kFactors[0], kFactors[1]);
  // The columns that don't fill a tile go first, padded in front with zeros, which don't change the
  // CRC.
  const std::int64_t odd_columns = band.columns % kTileColumns;
  std::fill_n(folded, band.rows, _mm256_setzero_si256());
  for (std::int64_t column = 0; column < odd_columns; ++column) {
    for (std::int64_t row = 0; row < band.rows; ++row) {
      std::memcpy(reinterpret_cast<std::byte*>(folded + row + 1) - ((odd_columns - column) * kSize),
                  band.data + (column * band.column_stride) + (row * kSize), kSize);
    }
  }
  for (std::int64_t left = odd_columns; left < band.columns; left += kTileColumns) {
    const std::byte* from = band.data + (left * band.column_stride);
    for (std::int64_t ahead = kColumnsAhead; ahead < kColumnsAhead + kTileColumns; ++ahead) {
      __builtin_prefetch(from + (ahead * band.column_stride));
      __builtin_prefetch(from + (ahead * band.column_stride) + 64);
    }
    for (std::int64_t top = 0; top < band.rows; top += kTileRows) {
      __m256i rows[kTileRows];
      LoadTile(from + (top * kSize), band.column_stride, rows);
      for (int row = 0; row < kTileRows; ++row) {
        folded[top + row] = FoldBy(folded[top + row], next_vector, rows[row]);
      }
    }
  }
}

[[TENSORTAP_WIDE]] std::uint32_t CrcOfLongRows(const RowMajorLayout& layout,
                                               std::int64_t matrices) {
  constexpr std::int64_t kBandRows = kBandBytes / kSize;
  const std::int64_t row_bytes = layout.columns() * kSize;
  const __m256i next_row = Factors(FoldFactor(row_bytes), FoldFactor(row_bytes - 8));
  __m256i total = _mm256_setzero_si256();
  for (std::int64_t number = 0; number < matrices; ++number) {
    Matrix band = layout.MatrixAt(number);
    for (std::int64_t top = 0; top < layout.rows(); top += kBandRows, band.data += kBandBytes) {
      band.rows = std::min(kBandRows, layout.rows() - top);
      __m256i folded[kBandRows];
      FoldBand(band, folded);
      for (std::int64_t row = 0; row < band.rows; ++row)
        total = FoldBy(total, next_row, folded[row]);
    }
  }
  std::byte last[kVectorBytes];
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(last), total);
  return AdvanceCrc(CrcMethod::kTable, 0, last, kVectorBytes);
}

}  // namespace

std::optional<std::uint32_t> AdvanceTransposedCrc(std::uint32_t state, const RowMajorLayout& layout,
                                                  std::int64_t count) {
  const Matrix first = layout.MatrixAt(0);
  const bool has_nine = first.columns == kTileColumns + 1;
  if (BestCrcMethod() < CrcMethod::kWideHardware || count < kMinElements ||
      first.row_stride != kSize || first.rows % kTileRows != 0 ||
      (!has_nine && first.columns < kMinColumns)) {
    return std::nullopt;
  }
  const std::int64_t matrices = count / (first.rows * first.columns);
  return MultiplyModulo(state, PowerOfX(8 * kSize * count)) ^
         (has_nine ? CrcOfNineColumns(layout, matrices) : CrcOfLongRows(layout, matrices));
}

}  // namespace tensortap::stats

#else

std::optional<std::uint32_t> tensortap::stats::AdvanceTransposedCrc(
    std::uint32_t /*state*/, const RowMajorLayout& /*layout*/, std::int64_t /*count*/) {
  return std::nullopt;
}

#endif
