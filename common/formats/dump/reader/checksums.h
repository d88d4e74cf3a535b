// Tells whether two tensors' checksums show them to be the same, to differ, or neither.
//
// The key "md5" holds several things. For bfloat16, tensortap and msprobe 8.1.2 sum the elements
// widened to float32, and msprobe 26 sums their own 16 bits. Its summary_mode xor is another sum,
// and statistic.csv has a true MD5. No dump of msprobe's says which it holds.
#pragma once

#include <cstdint>
#include <string_view>

#include "common/formats/dump/reader/dump.h"

namespace tensortap::analysis {

enum class ChecksumMatch : std::uint8_t {
  kAbsent,  // A tensor has no checksum, or the two have different dtypes.
  kSame,
  kDifferent,
  kIncomparable,  // The checksums are unequal, but may be of different kinds.
};

// Gives `value` the checksum in `text`, which is the value of the key "md5", if it is one.
void ReadChecksum(std::string_view text, Value& value);

// Uses one value to infer how the dump computed its bfloat16 checksums.
void NoteChecksum(const Value& value, Dump& dump);

ChecksumMatch MatchChecksums(const Dump& first, Id first_slot, const Dump& second, Id second_slot);

}  // namespace tensortap::analysis
