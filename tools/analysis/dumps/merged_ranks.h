// Merges the calls of a step's ranks, for comparison with a run that has another parallel layout.
#pragma once

#include <memory>
#include <vector>

#include "tools/analysis/dumps/dump_reader.h"

namespace tensortap::analysis {

// Returns a dump with the first rank's calls. Each DTensor is described as a whole. A plain tensor
// keeps its statistics only if it is the same on every rank. Two ranks are in memory at a time.
absl::StatusOr<std::unique_ptr<Dump>> MergeRanks(const std::vector<Source>& ranks,
                                                 const OnBytes& on_bytes);

}  // namespace tensortap::analysis
