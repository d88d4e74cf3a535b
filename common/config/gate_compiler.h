// Turns a Config into the Gate that a trainer reads from shared memory.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "proto/abi/gate.h"
#include "proto/config.pb.h"

namespace tensortap {

// The config may have come over the network, so it is checked again here.
// InvalidArgument: the config is malformed, or too large for a gate.
absl::StatusOr<std::unique_ptr<Gate>> CompileGate(const v1::Config& config);

}  // namespace tensortap
