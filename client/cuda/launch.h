// Defines what the host hands to the GPU's kernels, and what they hand back.
//
// A tensor is a Job, which several blocks of threads share. Each block leaves one Partial in device
// memory. Later, one block for each Order adds a tensor's Partials up, always in the same order, so
// equal inputs give equal bits. No block waits for another, and nothing needs clearing.
#pragma once

#include <cstddef>
#include <cstdint>

#include "client/stats/row_sketch_format.h"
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
  std::int64_t stride;  // The stride is in bytes.
  std::int64_t origin;
  std::uint32_t digits;  // A strand's number has one digit for each axis, in this base.
  std::uint32_t number;  // Axes are numbered from the last one.

  friend bool operator==(const Axis&, const Axis&) = default;
};

// A thread sums one strand at a time. A strand has `lanes` neighbouring elements on axis 0, at each
// of `steps` places on the walked axis. Those places are a multiple of 16 apart, so each lane stays
// in one bucket of the sketch.
struct Job {
  const std::byte* data;
  std::uint32_t strands;
  std::uint32_t blocks;
  ElementType type;
  std::uint8_t lanes;
  std::uint8_t steps;  // The number of steps is a power of two.
  std::uint8_t axis_count;
  std::uint8_t walked_axis;
  // The axes that have one element contribute this bucket and this sign.
  std::uint8_t bucket;
  bool negative;
  bool is_weight;        // A weight gets a checksum, and its sketch is summed in doubles.
  std::uint64_t factor;  // The axes that have one element contribute this factor to the checksum.
  Axis axes[kMaxAxes];   // The axes are sorted by rising stride.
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
  kChecksum,  // This is summed as an integer.
  // These two are merged by their maximum, as integers that sort like the elements.
  kMaxKey,
  kInvertedMinKey,
  kFieldCount,
};

struct Partial {
  std::uint64_t fields[kFieldCount];  // Each field before kChecksum has the bits of a double.
};

struct Launch {
  Partial* partials;  // There is one Partial for each block.
  std::uint32_t job_count;
  std::uint32_t block_ends[kMaxJobs];
  Job jobs[kMaxJobs];
};

// An Order asks for one tensor's statistics. It lies in host memory that the GPU can reach. The
// host fills in the first four members, and the GPU the rest.
struct Order {
  const Partial* partials;
  std::uint32_t partial_count;
  ElementType type;
  std::int64_t element_count;
  Statistics statistics;
  std::uint64_t checksum;
  std::uint32_t done;  // The GPU writes this last.
};

// This is the argument of the kernel that sketches tokens' rows.
struct RowLaunch {
  RowsView view;  // The view must suit the kernels.
  RowSketch* sketches;
};

}  // namespace tensortap::cuda
