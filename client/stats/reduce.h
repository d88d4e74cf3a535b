#pragma once

#include <cstdint>

#include "client/stats/instruction_set.h"
#include "client/stats/tensor_view.h"
#include "proto/abi/statistics.h"

namespace tensortap::stats {

// Fills `out`. Its sketch still lacks what a Traversal leaves out. The thread must be set to IEEE
// arithmetic. If `checksum` is given, the tensor is measured as a weight, and the checksum of the
// walked axes is added there.
void Reduce(const TensorView& tensor, InstructionSet set, Statistics& out, std::uint64_t* checksum);

}  // namespace tensortap::stats
