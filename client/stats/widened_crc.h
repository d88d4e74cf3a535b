#pragma once

#include <cstddef>
#include <cstdint>

#include "client/stats/crc32.h"

namespace tensortap::stats {

// Advances a CRC over the float32 form of `count` contiguous bfloat16 elements.
std::uint32_t AdvanceWidenedCrc(CrcMethod method, std::uint32_t state, const std::byte* elements,
                                std::int64_t count);

}  // namespace tensortap::stats
