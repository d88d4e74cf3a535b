// Generates the odd factors of a weight's checksum, as docs/reference/statistics.md defines them.
// The code compiles for the GPU too.
//
// An index's factor is the product of one for its segment and one for its offset in that segment.
// The latter has only 31 bits, which a vector unit can multiply in one instruction.
#pragma once

#include <cstdint>

#include "client/stats/sketch_signs.h"

namespace tensortap::stats {

constexpr std::int32_t OffsetFactor(unsigned axis_from_last, unsigned offset) {
  // This is the finalizer of MurmurHash3.
  std::uint32_t z = offset == 0 ? 0 : (axis_from_last * kSegmentLength) + offset;
  z = (z ^ (z >> 16)) * 0x85EBCA6B;
  z = (z ^ (z >> 13)) * 0xC2B2AE35;
  return static_cast<std::int32_t>(((z ^ (z >> 16)) >> 1) | 1);
}

constexpr std::uint64_t SegmentFactor(unsigned axis_from_last, std::uint64_t segment) {
  return segment == 0 ? 1 : SplitMix64(0 - ((64 * segment) + axis_from_last)) | 1;
}

constexpr std::uint64_t FactorAt(unsigned axis_from_last, std::uint64_t index) {
  return SegmentFactor(axis_from_last, index / kSegmentLength) *
         OffsetFactor(axis_from_last, index % kSegmentLength);
}

// An element of 8 or 16 bytes counts as 32-bit words along an axis with this number. If 64 bits
// were taken as one word, two flipped signs would always cancel.
inline constexpr unsigned kWordAxis = 64;

// Returns the number that stands for an element of `size` bytes, whose first and second eight bytes
// are `low` and `high`. Bytes that the element lacks must be zero.
constexpr std::uint64_t NumberOfBits(std::uint64_t low, std::uint64_t high, unsigned size) {
  if (size == 1) return static_cast<std::int8_t>(low);  // NOLINT(*-signed-char-misuse): a number.
  if (size == 2) return static_cast<std::int16_t>(low);
  return (FactorAt(kWordAxis, 0) * static_cast<std::int32_t>(low)) +
         (FactorAt(kWordAxis, 1) * static_cast<std::int32_t>(low >> 32)) +
         (FactorAt(kWordAxis, 2) * static_cast<std::int32_t>(high)) +
         (FactorAt(kWordAxis, 3) * static_cast<std::int32_t>(high >> 32));
}

}  // namespace tensortap::stats
