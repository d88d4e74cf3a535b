// The CRC of a float32 tensor with channels last, or of a transposed one, in one pass: each tile is
// transposed and folded in registers. Copying the elements into order first takes twice as long.
#ifndef TENSORTAP_CLIENT_STATS_TRANSPOSED_CRC_H_
#define TENSORTAP_CLIENT_STATS_TRANSPOSED_CRC_H_

#include <cstdint>
#include <optional>

#include "client/stats/row_major_layout.h"

namespace tensortap::stats {

// For `count` elements of four bytes. Empty if the processor or the layout doesn't suit it.
std::optional<std::uint32_t> AdvanceTransposedCrc(std::uint32_t state, const RowMajorLayout& layout,
                                                  std::int64_t count);

}  // namespace tensortap::stats

#endif  // TENSORTAP_CLIENT_STATS_TRANSPOSED_CRC_H_
