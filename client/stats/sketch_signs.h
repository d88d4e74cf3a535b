// The sketch's fixed pseudo-random signs, as docs/reference/statistics.md defines them.
//
// An axis is cut into segments. Each segment takes its signs from a window of a small table, so
// the kernels load signs instead of hashing every index.
#ifndef TENSORTAP_CLIENT_STATS_SKETCH_SIGNS_H_
#define TENSORTAP_CLIENT_STATS_SKETCH_SIGNS_H_

#include <cstdint>

namespace tensortap::stats {

inline constexpr int kSegmentLength = 1024;
inline constexpr int kSignTables = 8;
inline constexpr int kSignTableLength = 2048;

struct SignTables {
  alignas(64) float signs[kSignTables][kSignTableLength];
};
extern const SignTables kSigns;

// Output number `n` of the SplitMix64 generator with seed 0.
constexpr std::uint64_t SplitMix64(std::uint64_t n) {
  std::uint64_t z = n * 0x9E3779B97F4A7C15;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
  return z ^ (z >> 31);
}

// 64 signs of a table, 1 for negative. From this draw on, the last four axes differ within their
// first three signs, so that even the transpose of a tiny tensor shows.
constexpr std::uint64_t SignWord(unsigned table, unsigned word) {
  return SplitMix64(3841 + (table * (kSignTableLength / 64)) + word);
}

// The part of its axis's table that a segment reads.
struct SignWindow {
  unsigned start;
  bool flipped;
};

constexpr unsigned FirstWindowStart(unsigned axis_from_last) {
  return 128 * (axis_from_last / kSignTables);
}

// A bit for each axis: whether its first segment is flipped, so that it begins with +1.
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

// The signs of `length` consecutive indices: number k is `flip * signs[k]`. The 16 values after
// them may be read too.
struct SignRun {
  const float* signs;
  float flip;
  int length;
};

// The signs from `index` to the end of its segment.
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

#endif  // TENSORTAP_CLIENT_STATS_SKETCH_SIGNS_H_
