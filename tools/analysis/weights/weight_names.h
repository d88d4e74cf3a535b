// Gives the weights of two sides the same keys, where their names differ only by convention.
#pragma once

#include <string>
#include <vector>

#include "tools/analysis/align/mapping.h"
#include "tools/analysis/weights/weight_set.h"

namespace tensortap::analysis {

// Applies the user's mapping to `bad`, drops a prefix that only one side has, and pairs a fused
// projection with its parts. Returns notes on what it did. A weight that it makes has no digest.
std::vector<std::string> AlignWeightNames(const Mapping& mapping, WeightSet& good, WeightSet& bad);

}  // namespace tensortap::analysis
