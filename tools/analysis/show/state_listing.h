// Produces the rows that `tensortap show` prints about the training state.
#pragma once

#include "common/formats/dump/reader/dump.h"
#include "tools/analysis/show/rows.h"

namespace tensortap::analysis {

// Each cell is empty if the dump lacks what it sums up.
struct StateSummary {
  Cell loss;  // This is the sum of the losses on which backward was called.
  Cell gradient_norm;
  Cell update_norm;
  Cell skipped;  // This counts the optimizer steps that were skipped, if there were any.
};

StateSummary SummariseState(const Dump& dump);

// Lists one row for each parameter and optimizer step.
Listing ParameterListing();
// Lists one row for each value of the other entries, in the order of execution.
Listing StateListing();

}  // namespace tensortap::analysis
