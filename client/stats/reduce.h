#ifndef TENSORTAP_CLIENT_STATS_REDUCE_H_
#define TENSORTAP_CLIENT_STATS_REDUCE_H_

#include "client/stats/instruction_set.h"
#include "client/stats/tensor_view.h"
#include "proto/abi/statistics.h"

namespace tensortap::stats {

// Fills `out`, with a sketch that still lacks what a Traversal leaves out. Needs IEEE arithmetic.
void Reduce(const TensorView& tensor, InstructionSet set, Statistics& out);

}  // namespace tensortap::stats

#endif  // TENSORTAP_CLIENT_STATS_REDUCE_H_
