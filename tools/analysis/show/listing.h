// Produces the rows that `tensortap show` prints about a dump and its calls.
#pragma once

#include "tools/analysis/show/rows.h"

namespace tensortap::analysis {

// Lists one row for the whole dump.
Listing SummaryListing();
// Lists one row for each module, with parents before their children.
Listing ModuleListing();
// Lists one row for each tensor that the filter accepts, in the order of execution.
Listing TensorListing();

}  // namespace tensortap::analysis
