// Lists the weights that one step of a dump describes.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "tools/analysis/dumps/run.h"
#include "tools/analysis/weights/weight_set.h"

namespace tensortap::analysis {

enum class Moment : std::uint8_t { kBeforeStep, kAfterStep };

// The weights come from the training state, with the ranks' shards added up. A step that doesn't
// train has none there, so they then come from the records of modules. The set may be empty.
absl::StatusOr<WeightSet> ListDumpedWeights(const Run& run, std::int64_t step, Moment moment);

}  // namespace tensortap::analysis
