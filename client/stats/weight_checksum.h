// Computes the parts of a weight's checksum that the vector loops of weight_pass.cc don't.
#pragma once

#include <cstdint>

#include "client/stats/tensor_view.h"
#include "client/stats/traversal.h"

namespace tensortap::stats {

// Returns what a panel of the traversal's latest block adds to the checksum, for any type and
// stride.
std::uint64_t ChecksumOfPanel(const Panel& panel, const PanelFactors& factors,
                              const Traversal& traversal);

// Returns the factor that the axes which a Traversal doesn't walk give to the whole checksum.
std::uint64_t FactorOfUnwalkedAxes(const TensorView& tensor);

}  // namespace tensortap::stats
