// Lists the weights that one step of a dump describes.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "tools/analysis/dumps/run.h"
#include "tools/analysis/weights/weight_set.h"

namespace tensortap::analysis {

enum class Moment : std::uint8_t { kBeforeStep, kAfterStep };

// Only a step that trains has weights in its training state. Any step may have records of modules.
enum class WeightRecords : std::uint8_t { kState, kModules };

// The ranks' shards are added up. The set may be empty.
absl::StatusOr<WeightSet> ListDumpedWeights(const Run& run, std::int64_t step, Moment moment,
                                            WeightRecords records);

}  // namespace tensortap::analysis
