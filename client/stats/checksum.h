#pragma once

#include <cstddef>
#include <cstdint>

#include "client/stats/tensor_view.h"

namespace tensortap {

// Returns zlib's CRC-32 of `size` bytes, continuing from `crc` (0 to begin).
std::uint32_t ExtendCrc32(std::uint32_t crc, const void* bytes, std::size_t size);

// Returns what msprobe calls `md5`, which is the CRC-32 of the elements in row-major order, with
// bfloat16 widened to float32. A tensor with no elements gives 0.
std::uint32_t ComputeChecksum(const TensorView& tensor);

// Returns what a tensor's checksum contributes, by XOR, to the checksum of a longer tensor in which
// `later` elements follow it.
std::uint32_t ShiftChecksum(std::uint32_t checksum, ElementType type, std::int64_t later);

}  // namespace tensortap
