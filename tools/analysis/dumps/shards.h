// Makes one dump of the ranks of a step, for comparison with a run that was laid out otherwise.
#ifndef TENSORTAP_TOOLS_ANALYSIS_DUMPS_SHARDS_H_
#define TENSORTAP_TOOLS_ANALYSIS_DUMPS_SHARDS_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "common/formats/dump/reader/dump.h"
#include "common/formats/dump/reader/json_members.h"
#include "tools/analysis/dumps/run.h"

namespace tensortap::analysis {

// Whether the dump describes a DTensor.
bool HasShards(const Source& source);

// Has the first rank's calls. A DTensor is described as a whole, a plain tensor that is the same on
// every rank stays, and any other tensor loses its statistics. It holds two ranks at a time.
absl::StatusOr<std::unique_ptr<Dump>> MergeRanks(const std::vector<Source>& ranks,
                                                 const OnBytes& on_bytes);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_DUMPS_SHARDS_H_
