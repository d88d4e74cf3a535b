// The sketch's signs as bits, 1 for negative, so that a thread gets many from one register.
#ifndef TENSORTAP_CLIENT_CUDA_SIGN_BITS_H_
#define TENSORTAP_CLIENT_CUDA_SIGN_BITS_H_

#include <cstdint>

#include "client/stats/sketch_signs.h"
#include "proto/statistics.h"

namespace tensortap::cuda {

// Entry [table][phase] has the table's bits number phase, phase + 16, phase + 32...
struct EverySixteenthBit {
  std::uint64_t words[stats::kSignTables][kSketchBuckets][2];
};

inline constexpr EverySixteenthBit kEverySixteenthBit = [] {
  EverySixteenthBit bits{};
  for (int table = 0; table < stats::kSignTables; ++table) {
    for (int place = 0; place < stats::kSignTableLength; ++place) {
      const std::uint64_t bit = (stats::SignWord(table, place / 64) >> (place % 64)) & 1;
      const int rank = place / kSketchBuckets;
      bits.words[table][place % kSketchBuckets][rank / 64] |= bit << (rank % 64);
    }
  }
  return bits;
}();

// Where the signs from an index to the end of its segment are.
struct SignPlace {
  unsigned table;
  unsigned place;
  bool flipped;
};

inline SignPlace PlaceOfSign(unsigned axis, std::uint64_t index) {
  const stats::SignWindow window = stats::WindowOf(axis, index / stats::kSegmentLength);
  return {.table = axis % stats::kSignTables,
          .place = window.start + static_cast<unsigned>(index % stats::kSegmentLength),
          .flipped = window.flipped};
}

// Bit k is for index + k, up to the next multiple of 8, where a word or a segment may end.
inline std::uint32_t SignsWithinOctet(unsigned axis, std::uint64_t index) {
  const SignPlace at = PlaceOfSign(axis, index);
  const auto bits =
      static_cast<std::uint32_t>(stats::SignWord(at.table, at.place / 64) >> (at.place % 64));
  return at.flipped ? ~bits : bits;
}

inline bool IsNegative(unsigned axis, std::uint64_t index) {
  return (SignsWithinOctet(axis, index) & 1) != 0;
}

// Bit k is for index + k. `count` is at most 8.
inline std::uint32_t NeighbourSigns(unsigned axis, std::uint64_t index, unsigned count) {
  const std::uint32_t bits = SignsWithinOctet(axis, index);
  const auto length = static_cast<unsigned>(8 - (index % 8));
  if (count <= length) return bits;
  return (bits & ((1U << length) - 1)) | (SignsWithinOctet(axis, index + length) << length);
}

// Bit k is for index + 16 k, up to the end of the index's segment.
inline std::uint64_t EverySixteenthSign(unsigned axis, std::uint64_t index) {
  const SignPlace at = PlaceOfSign(axis, index);
  const auto& words = kEverySixteenthBit.words[at.table][at.place % kSketchBuckets];
  const unsigned rank = at.place / kSketchBuckets;
  const std::uint64_t low = rank < 64 ? words[0] : words[1];
  const std::uint64_t bits = (low >> (rank % 64)) | (words[1] << 1 << (63 - (rank % 64)));
  return at.flipped ? ~bits : bits;
}

}  // namespace tensortap::cuda

#endif  // TENSORTAP_CLIENT_CUDA_SIGN_BITS_H_
