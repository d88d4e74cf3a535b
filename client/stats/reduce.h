#pragma once

#include "client/stats/instruction_set.h"
#include "client/stats/tensor_view.h"
#include "proto/abi/statistics.h"

namespace tensortap::stats {

// Fills `out`. Its sketch still lacks what a Traversal leaves out. The thread must be set to IEEE
// arithmetic.
void Reduce(const TensorView& tensor, InstructionSet set, Statistics& out);

}  // namespace tensortap::stats
