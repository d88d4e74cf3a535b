// Checks that activation checkpointing repeats each call as it first ran.
#pragma once

#include <optional>

#include "tools/analysis/align/alignment.h"
#include "tools/analysis/explain/finding.h"

namespace tensortap::analysis {

// Finds the bad run's first recomputed call that has the inputs of its first run, and a result that
// differs by more than `allowed`. Checkpointing ends its last call before that has a result, so a
// random call also counts if its backward call is `faulty_gradient`.
std::optional<Finding> FindFaultyRecomputation(const Alignment& alignment, double allowed,
                                               Id faulty_gradient);

}  // namespace tensortap::analysis
