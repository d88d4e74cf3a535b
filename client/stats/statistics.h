// These are the statistics kernels. They run inside the trainer, so they are thread-safe, allocate
// nothing and throw nothing. They use up to 150 KB of stack. docs/reference/statistics.md defines
// the results.
#pragma once

#include <cstdint>

#include "client/stats/instruction_set.h"
#include "client/stats/tensor_view.h"
#include "proto/abi/statistics.h"

namespace tensortap {

// This is tt_parallel_for of client/tensortap.h.
using ParallelFor = std::int32_t (*)(std::int64_t begin, std::int64_t end, std::int64_t grain,
                                     void (*body)(std::int64_t, std::int64_t, void*),
                                     void* context);

// Reads each element once. The tensor must have a known type and at least one element.
Statistics ComputeStatistics(const TensorView& tensor);

// Uses a chosen instruction set, which must be no wider than BestInstructionSet(). The result is
// bit-identical with any number of threads. If `checksum` is given, it receives ComputeChecksum's
// result.
Statistics ComputeStatistics(const TensorView& tensor, InstructionSet set,
                             ParallelFor parallel_for = nullptr, std::uint32_t* checksum = nullptr);

struct WeightStatistics {
  Statistics statistics;  // The sketch is summed in doubles.
  std::uint64_t checksum;
};

// Works like ComputeStatistics, and still reads each element from memory only once.
WeightStatistics ComputeWeightStatistics(const TensorView& tensor, InstructionSet set,
                                         ParallelFor parallel_for = nullptr);

// Returns the CRC-32 of a bfloat16 tensor's own 16 bits, which ComputeChecksum widens to 32. The
// result is 0 for any other type.
std::uint32_t ComputeRawChecksum(const TensorView& tensor, ParallelFor parallel_for = nullptr);

// Writes the sketch's signs (+1 or -1) for `count` indices from `first` on one axis, so that a
// reduction on a device can form the same sketch. The last axis is number 0.
void SketchSigns(int axis_from_last, std::int64_t first, std::int64_t count, std::int8_t* signs);

}  // namespace tensortap
