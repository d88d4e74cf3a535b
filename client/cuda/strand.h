// Finds the elements that a strand of a Job stands for, and their signs and buckets.
#pragma once

#include <cstddef>
#include <cstdint>

#include "client/cuda/launch.h"
#include "client/cuda/sign_bits.h"
#include "proto/abi/statistics.h"

namespace tensortap::cuda {

struct Strand {
  const std::byte* address;  // This is the address of lane 0 at step 0.
  std::int64_t step_bytes;
  int steps;
  // This is lane 0's index on axis 0 at step 0. Since vectors are aligned in memory, those at a
  // row's ends may stick out of it.
  std::int64_t column;
  std::uint64_t step_signs;  // These signs come from every axis but 0.
  unsigned bucket;           // The bucket also comes from every axis but 0.
};

// Returns the number of columns from one step to the next, if axis 0 is the walked one.
constexpr int ColumnsPerStep(int lanes) { return kWarpThreads * lanes; }

// Calls `visit` with the position of each axis but 0, and the strand's first index on that axis.
template <typename Visit>
Strand FindStrand(const Job& job, std::uint32_t number, Visit visit) {
  const int lanes = job.lanes;
  const Axis& columns = job.axes[0];
  const std::uint32_t column_digit = number % columns.digits;
  number /= columns.digits;

  Strand strand = {.address = job.data,
                   .step_bytes = ColumnsPerStep(lanes) * columns.stride,
                   .steps = job.steps,
                   .column = std::int64_t{column_digit} * lanes,
                   .step_signs = 0,
                   .bucket = job.bucket};
  bool negative = job.negative;
#pragma GCC unroll 1
  for (unsigned position = 1; position < job.axis_count; ++position) {
    const Axis& axis = job.axes[position];
    const std::uint32_t digit = number % axis.digits;
    number /= axis.digits;
    std::int64_t index = axis.origin + digit;
    if (position == job.walked_axis) {
      // Spans are aligned in the whole tensor, so that none crosses a segment of the signs.
      const std::int64_t span = std::int64_t{job.steps} * kSketchBuckets;
      const std::int64_t start = (axis.origin & -span) + (digit / kSketchBuckets * span);
      const std::int64_t end =
          start + span < axis.origin + axis.size ? start + span : axis.origin + axis.size;
      index = start + (digit % kSketchBuckets);
      if (index < axis.origin)
        index += (axis.origin - index + kSketchBuckets - 1) & -kSketchBuckets;
      strand.steps = static_cast<int>(end - index + kSketchBuckets - 1) / kSketchBuckets;
      strand.step_bytes = kSketchBuckets * axis.stride;
      strand.step_signs = SignReader(axis.number).EverySixteenth(index);
    } else {
      negative ^= SignReader(axis.number).IsNegative(index);
    }
    visit(position, index);
    strand.address += (index - axis.origin) * axis.stride;
    strand.bucket += static_cast<unsigned>(index);
  }
  if (negative) strand.step_signs = ~strand.step_signs;

  if (job.walked_axis == 0) {
    strand.column = std::int64_t{column_digit / kWarpThreads} * job.steps * ColumnsPerStep(lanes) +
                    (column_digit % kWarpThreads * lanes);
  }
  if (lanes > 1) {
    const auto bytes =
        static_cast<int>(reinterpret_cast<std::uintptr_t>(strand.address) % kVectorBytes);
    strand.column -= bytes * lanes / kVectorBytes;
  }
  strand.address += strand.column * columns.stride;
  return strand;
}

// Returns the strand without its first `steps`.
inline Strand StepsFrom(const Job& job, Strand strand, int steps) {
  strand.address += steps * strand.step_bytes;
  strand.steps -= steps;
  if (job.walked_axis == 0) strand.column += std::int64_t{steps} * ColumnsPerStep(job.lanes);
  return strand;
}

// Returns the steps at which the first `lanes` all lie in the row.
inline Strand StepsInRow(const Job& job, Strand strand, int lanes) {
  const bool along_row = job.walked_axis == 0;
  if (strand.column < 0) strand = StepsFrom(job, strand, along_row ? 1 : strand.steps);
  const std::int64_t room = job.axes[0].size - strand.column - lanes;
  if (room < 0) {
    strand.steps = 0;
  } else if (along_row && room < std::int64_t{strand.steps} * ColumnsPerStep(job.lanes)) {
    strand.steps = static_cast<int>(room) / ColumnsPerStep(job.lanes) + 1;
  }
  return strand;
}

}  // namespace tensortap::cuda
