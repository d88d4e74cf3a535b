// Generates the sketch's fixed pseudo-random signs, as docs/reference/statistics.md defines them.
//
// An axis is cut into segments. Each segment takes its signs from a window of a small table, so the
// kernels load signs instead of hashing every index.
#pragma once

#include <cstdint>

namespace tensortap::stats {

inline constexpr int kSegmentLength = 1024;
inline constexpr int kSignTables = 8;
inline constexpr int kSignTableLength = 2048;

struct SignTables {
  alignas(64) float signs[kSignTables][kSignTableLength];
};
extern const SignTables kSigns;

// Returns output number `n` of the SplitMix64 generator with seed 0.
constexpr std::uint64_t SplitMix64(std::uint64_t n) {
  std::uint64_t z = n * 0x9E3779B97F4A7C15;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
  return z ^ (z >> 31);
}

// Returns 64 signs of a table, with 1 for negative. The starting draw was chosen so that the last
// four axes differ within their first three signs. So even the transpose of a tiny tensor changes
// the sketch.
constexpr std::uint64_t SignWord(unsigned table, unsigned word) {
  return SplitMix64(3841 + (table * (kSignTableLength / 64)) + word);
}

// Describes the part of its axis's table that a segment reads.
struct SignWindow {
  unsigned start;
  bool flipped;
};

constexpr unsigned FirstWindowStart(unsigned axis_from_last) {
  return 128 * (axis_from_last / kSignTables);
}

// Each axis has a bit that says whether its first segment is flipped, so that the axis begins with
// +1.
inline constexpr std::uint64_t kFirstWindowFlips = [] {
  std::uint64_t flips = 0;
  for (unsigned axis = 0; axis < 64; ++axis) {
    flips |= (SignWord(axis % kSignTables, FirstWindowStart(axis) / 64) & 1) << axis;
  }
  return flips;
}();

constexpr SignWindow WindowOf(unsigned axis_from_last, std::uint64_t segment) {
  if (segment == 0) {
    return {.start = FirstWindowStart(axis_from_last),
            .flipped = ((kFirstWindowFlips >> axis_from_last) & 1) != 0};
  }
  const std::uint64_t hash = SplitMix64(4096 + (64 * segment) + axis_from_last);
  return {.start = 16 * static_cast<unsigned>(hash % 64), .flipped = (hash >> 63) != 0};
}

// Holds the signs of `length` consecutive indices. Sign number k is `flip * signs[k]`. The 16
// values after them may be read too.
struct SignRun {
  const float* signs;
  float flip;
  int length;
};

// Returns the signs from `index` to the end of its segment.
inline SignRun SignsFrom(int axis_from_last, std::int64_t index) {
  const auto axis = static_cast<unsigned>(axis_from_last);
  const SignWindow window = WindowOf(axis, static_cast<std::uint64_t>(index) / kSegmentLength);
  const auto offset = static_cast<int>(static_cast<std::uint64_t>(index) % kSegmentLength);
  return {.signs = kSigns.signs[axis % kSignTables] + window.start + offset,
          .flip = 1 - (2 * static_cast<float>(window.flipped)),
          .length = kSegmentLength - offset};
}

inline float SignAt(int axis_from_last, std::int64_t index) {
  const SignRun run = SignsFrom(axis_from_last, index);
  return run.flip * run.signs[0];
}

}  // namespace tensortap::stats
