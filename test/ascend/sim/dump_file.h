// The three kinds of file that the device sends: tensors, statistics and overflow records.

#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "test/ascend/sim/byte_stream.h"
#include "test/ascend/sim/op.h"

namespace aclsim {

// A length, a DumpData header, and the payloads of all that `op` has.
ByteStream TensorFile(const Op& op, uint64_t time_us, char padding);

// CSV of at most ten tensors a part, with a header in the first. `chosen` holds names from the
// config's dump_stats, and is empty for the default columns. Padding is left out.
std::vector<std::string> StatisticsParts(const Op& op, const std::set<std::string>& chosen);

struct OverflowStyle {
  bool old_layout = true;
  uint32_t unit = 0;  // acc_type, in the new layout.
  uint32_t version = 0;
};

struct TaskId {
  uint64_t model = 0;
  uint64_t stream = 0;
  uint64_t task = 0;
};

// The output of an Opdebug file. `status` has the core's status bits.
std::string OverflowRecord(const OverflowStyle& style, const TaskId& id, uint64_t status);

}  // namespace aclsim
