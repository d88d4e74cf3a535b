// Checks that activation checkpointing repeats each call as it first ran.
#pragma once

#include <optional>

#include "tools/analysis/align/alignment.h"
#include "tools/analysis/explain/finding.h"

namespace tensortap::analysis {

// Finds the bad run's first recomputed call that has the inputs of its first run, and a result that
// differs by more than `allowed`.
std::optional<Finding> FindFaultyRecomputation(const Alignment& alignment, double allowed);

}  // namespace tensortap::analysis
