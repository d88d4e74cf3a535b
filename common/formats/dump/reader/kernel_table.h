// Reads the statistic.csv of a kernel dump that msprobe, MindSpore or CANN wrote.
#pragma once

#include "absl/status/status.h"
#include "common/formats/dump/reader/dump.h"

namespace tensortap::analysis {

// Reads `dump.file`, and adds one record for each launch of a kernel, named as in tensortap's
// dump.json.
absl::Status ReadKernelTable(Dump& dump);

}  // namespace tensortap::analysis
