// Reads the statistic.csv of a kernel dump that msprobe, MindSpore or CANN wrote.
#ifndef TENSORTAP_TOOLS_ANALYSIS_DUMPS_KERNEL_TABLE_H_
#define TENSORTAP_TOOLS_ANALYSIS_DUMPS_KERNEL_TABLE_H_

#include "absl/status/status.h"
#include "tools/analysis/dumps/dump.h"

namespace tensortap::analysis {

// Gives the dump one record for each run of a kernel in its `file`, named as in our dump.json.
absl::Status ReadKernelTable(Dump& dump);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_DUMPS_KERNEL_TABLE_H_
