// What the host hands to the GPU's kernels, and what they hand back.
//
// A tensor is a Job, which several blocks of threads share. Each block leaves one Partial in device
// memory. Later, one block for each Order adds a tensor's Partials up, always in the same order, so
// equal inputs give equal bits. No block waits for another, and nothing needs clearing.
#ifndef TENSORTAP_CLIENT_CUDA_LAUNCH_H_
#define TENSORTAP_CLIENT_CUDA_LAUNCH_H_

#include <cstddef>
#include <cstdint>

#include "proto/abi/statistics.h"

namespace tensortap::cuda {

inline constexpr int kBlockThreads = 128;
inline constexpr int kBlocksPerProcessor = 4;
inline constexpr int kWarpThreads = 32;
inline constexpr int kVectorBytes = 16;
inline constexpr int kMaxSteps = 64;
// These two keep a launch's parameters near 2 KiB. Axes of one element don't count.
inline constexpr int kMaxAxes = 7;
inline constexpr int kMaxJobs = 8;

struct Axis {
  std::int64_t size;
  std::int64_t stride;  // In bytes.
  std::int64_t origin;
  std::uint32_t digits;  // A strand's number has one digit for each axis, in this base.
  std::uint32_t number;  // From the last.

  friend bool operator==(const Axis&, const Axis&) = default;
};

// A thread sums one strand at a time: `lanes` neighbours on axis 0, at each of `steps` places on
// the walked axis. Those are a multiple of 16 apart, so each lane stays in one bucket of the
// sketch.
struct Job {
  const std::byte* data;
  std::uint32_t strands;
  std::uint32_t blocks;
  ElementType type;
  std::uint8_t lanes;
  std::uint8_t steps;  // A power of two.
  std::uint8_t axis_count;
  std::uint8_t walked_axis;
  // From the axes of one element.
  std::uint8_t bucket;
  bool negative;
  Axis axes[kMaxAxes];  // By rising stride.
};

// The sums are of finite elements. float64 needs the scaled ones, as its squares can leave its
// range.
// NOLINTNEXTLINE(readability-enum-initial-value): the sketch takes the first 16.
enum Field : std::uint8_t {
  kSketch = 0,
  kSum = kSketchBuckets,
  kSquares,
  kHugeSum,
  kHugeSquares,
  kTinySquares,
  kNans,
  kInfinities,
  kZeros,
  // These two are merged by their maximum, as integers that sort like the elements.
  kMaxKey,
  kInvertedMinKey,
  kFieldCount,
};

struct Partial {
  std::uint64_t fields[kFieldCount];  // The bits of doubles, apart from the keys.
};

struct Launch {
  Partial* partials;  // One for each block.
  std::uint32_t job_count;
  std::uint32_t block_ends[kMaxJobs];
  Job jobs[kMaxJobs];
};

// In host memory that the GPU can reach. The host fills the first four, and the GPU the rest.
struct Order {
  const Partial* partials;
  std::uint32_t partial_count;
  ElementType type;
  std::int64_t element_count;
  Statistics statistics;
  std::uint32_t done;  // Written last.
};

}  // namespace tensortap::cuda

#endif  // TENSORTAP_CLIENT_CUDA_LAUNCH_H_
