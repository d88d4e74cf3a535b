#ifndef TENSORTAP_CLIENT_STATS_TRANSPOSE_TILES_H_
#define TENSORTAP_CLIENT_STATS_TRANSPOSE_TILES_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "client/stats/matrix_copy.h"

namespace tensortap::stats {

using TileTransposer = void(const std::byte* from, std::int64_t from_stride, std::byte* to,
                            std::int64_t to_stride);

// Copies a matrix with contiguous columns, and at least one tile, row after row. It works down one
// band of rows at a time, so that each cache line is fetched once. Tiles at the edges overlap their
// neighbours.
template <std::int64_t kSize, std::int64_t kTileRows, std::int64_t kTileColumns,
          TileTransposer kTransposeTile>
void TransposeByTiles(const Matrix matrix, std::byte* out) {
  constexpr std::int64_t kBand = kBandBytes / kSize;
  constexpr std::int64_t kColumnsAhead = 16;
  constexpr std::int64_t kLineBytes = 64;
  const std::int64_t out_stride = matrix.columns * kSize;
  for (std::int64_t band = 0; band < matrix.rows; band += kBand) {
    const std::int64_t band_end = std::min(band + kBand, matrix.rows);
    for (std::int64_t next_column = 0; next_column < matrix.columns; next_column += kTileColumns) {
      const std::int64_t column = std::min(next_column, matrix.columns - kTileColumns);
      const std::byte* from = matrix.data + (column * matrix.column_stride);
      for (std::int64_t ahead = kColumnsAhead; ahead < kColumnsAhead + kTileColumns; ++ahead) {
        const std::byte* last = from + (ahead * matrix.column_stride) + (band_end * kSize) - 1;
        __builtin_prefetch(last - kLineBytes);
        __builtin_prefetch(last);
      }
      for (std::int64_t next_row = band; next_row < band_end; next_row += kTileRows) {
        const std::int64_t row = std::min(next_row, matrix.rows - kTileRows);
        kTransposeTile(from + (row * kSize), matrix.column_stride,
                       out + (row * out_stride) + (column * kSize), out_stride);
      }
    }
  }
}

}  // namespace tensortap::stats

#endif  // TENSORTAP_CLIENT_STATS_TRANSPOSE_TILES_H_
