// Gives the sketch's signs as bits, with 1 for negative, so that a thread gets many from one
// register.
#pragma once

#include <cstdint>

#include "client/stats/sketch_signs.h"
#include "proto/abi/statistics.h"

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

// Reads one axis's signs. Indices of one segment share the cost of finding its window.
class SignReader {
 public:
  explicit SignReader(unsigned axis) : axis_(axis) {}

  bool IsNegative(std::uint64_t index) { return (WithinOctet(index) & 1) != 0; }

  // Bit k is for index + k. `count` is at most 8.
  std::uint32_t Neighbours(std::uint64_t index, unsigned count) {
    const std::uint32_t bits = WithinOctet(index);
    const auto length = static_cast<unsigned>(8 - (index % 8));
    if (count <= length) return bits;
    return (bits & ((1U << length) - 1)) | (WithinOctet(index + length) << length);
  }

  // Bit k is for index + 16 k, up to the end of the index's segment.
  std::uint64_t EverySixteenth(std::uint64_t index) {
    const unsigned place = PlaceOf(index);
    const auto& words = kEverySixteenthBit.words[table()][place % kSketchBuckets];
    const unsigned rank = place / kSketchBuckets;
    const std::uint64_t low = rank < 64 ? words[0] : words[1];
    const std::uint64_t bits = (low >> (rank % 64)) | (words[1] << 1 << (63 - (rank % 64)));
    return window_.flipped ? ~bits : bits;
  }

 private:
  [[nodiscard]] unsigned table() const { return axis_ % stats::kSignTables; }

  unsigned PlaceOf(std::uint64_t index) {
    if (index / stats::kSegmentLength != segment_) {
      segment_ = index / stats::kSegmentLength;
      window_ = stats::WindowOf(axis_, segment_);
    }
    return window_.start + static_cast<unsigned>(index % stats::kSegmentLength);
  }

  // Bit k is for index + k, up to the next multiple of 8, where a word or a segment may end.
  std::uint32_t WithinOctet(std::uint64_t index) {
    const unsigned place = PlaceOf(index);
    const auto bits =
        static_cast<std::uint32_t>(stats::SignWord(table(), place / 64) >> (place % 64));
    return window_.flipped ? ~bits : bits;
  }

  unsigned axis_;
  std::uint64_t segment_ = ~std::uint64_t{0};
  stats::SignWindow window_{};
};

}  // namespace tensortap::cuda
