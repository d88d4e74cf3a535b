// Merges a step's ranks into one dump, for comparison with a run that has another parallel layout.
#ifndef TENSORTAP_TOOLS_ANALYSIS_DUMPS_SHARDS_H_
#define TENSORTAP_TOOLS_ANALYSIS_DUMPS_SHARDS_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "common/formats/dump/reader/dump.h"
#include "common/formats/dump/reader/json_members.h"
#include "tools/analysis/dumps/run.h"

namespace tensortap::analysis {

// Returns whether the dump describes any DTensor.
bool HasShards(const Source& source);

// Returns a dump with the first rank's calls. Each DTensor is described as a whole. A plain tensor
// keeps its statistics only if it is the same on every rank. Two ranks are in memory at a time.
absl::StatusOr<std::unique_ptr<Dump>> MergeRanks(const std::vector<Source>& ranks,
                                                 const OnBytes& on_bytes);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_DUMPS_SHARDS_H_
