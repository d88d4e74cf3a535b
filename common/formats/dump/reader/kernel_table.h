// Reads the statistic.csv of a kernel dump that msprobe, MindSpore or CANN wrote.
#ifndef TENSORTAP_COMMON_FORMATS_DUMP_READER_KERNEL_TABLE_H_
#define TENSORTAP_COMMON_FORMATS_DUMP_READER_KERNEL_TABLE_H_

#include "absl/status/status.h"
#include "common/formats/dump/reader/dump.h"

namespace tensortap::analysis {

// Reads `dump.file`, and adds one record for each launch of a kernel, named as in tensortap's
// dump.json.
absl::Status ReadKernelTable(Dump& dump);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_COMMON_FORMATS_DUMP_READER_KERNEL_TABLE_H_
