// Lists the weights of a safetensors file, or of a Hugging Face model folder.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "tools/analysis/weights/weight_set.h"

namespace tensortap::analysis {

// A folder that holds a dump is not a checkpoint, whatever else it holds.
bool IsCheckpoint(const std::string& path);

// Reads only headers, so the weights have no digests yet.
absl::StatusOr<WeightSet> ListCheckpoint(const std::string& path);

}  // namespace tensortap::analysis
