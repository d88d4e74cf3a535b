// The sketch's fixed pseudo-random signs, as docs/statistics.md defines them.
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

// The signs of `length` consecutive indices: number k is `flip * signs[k]`. The 16 values after
// them may be read too.
struct SignRun {
  const float* signs;
  float flip;
  int length;
};

// The signs from `index` to the end of its segment.
inline SignRun SignsFrom(int axis_from_last, std::int64_t index) {
  const auto axis = static_cast<std::uint64_t>(axis_from_last);
  const std::uint64_t segment = static_cast<std::uint64_t>(index) / kSegmentLength;
  const auto offset = static_cast<int>(static_cast<std::uint64_t>(index) % kSegmentLength);
  const float* table = kSigns.signs[axis % kSignTables];
  if (segment == 0) {
    const float* window = table + (128 * (axis / kSignTables));
    return {.signs = window + offset, .flip = window[0], .length = kSegmentLength - offset};
  }
  const std::uint64_t hash = SplitMix64(4096 + (64 * segment) + axis);
  return {.signs = table + (16 * (hash % 64)) + offset,
          .flip = 1 - (2 * static_cast<float>(hash >> 63)),
          .length = kSegmentLength - offset};
}

inline float SignAt(int axis_from_last, std::int64_t index) {
  const SignRun run = SignsFrom(axis_from_last, index);
  return run.flip * run.signs[0];
}

}  // namespace tensortap::stats

#endif  // TENSORTAP_CLIENT_STATS_SKETCH_SIGNS_H_
