// Prepares the whole training states of two runs for their comparison.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/analysis/align/mapping.h"
#include "tools/analysis/dumps/whole_state.h"
#include "tools/analysis/explain/finding.h"

namespace tensortap::analysis {

struct Reconciliation {
  std::vector<std::string> gaps;  // Each says which parameters were left out, and what to do.
  // This is set if the replicas of a parameter differ in only one of the runs.
  std::optional<Finding> unequal_replicas;
};

// Empties the entries of the parameters that the ranks' records can't be put together for, so that
// no piece is judged against a whole. Also empties those of a pipeline's copies of tied weights.
Reconciliation Reconcile(WholeState& good, WholeState& bad, const Mapping& mapping);

}  // namespace tensortap::analysis
