// Computes the CRC of a float32 tensor that has channels last, or is transposed, in one pass. Each
// tile is transposed and folded in registers. Copying the elements into order first takes about
// twice as long.
#pragma once

#include <cstdint>
#include <optional>

#include "client/stats/row_major_layout.h"

namespace tensortap::stats {

// Advances `state` over `count` elements of four bytes. Returns nothing if the processor lacks
// VPCLMULQDQ or the layout doesn't suit this method.
std::optional<std::uint32_t> AdvanceTransposedCrc(std::uint32_t state, const RowMajorLayout& layout,
                                                  std::int64_t count);

}  // namespace tensortap::stats
