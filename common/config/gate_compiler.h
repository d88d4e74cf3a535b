#ifndef TENSORTAP_COMMON_CONFIG_GATE_COMPILER_H_
#define TENSORTAP_COMMON_CONFIG_GATE_COMPILER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "proto/abi/gate.h"
#include "proto/config.pb.h"

namespace tensortap {

// InvalidArgument: the config is beyond what a gate can hold.
absl::StatusOr<std::unique_ptr<Gate>> CompileGate(const v1::Config& config);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_CONFIG_GATE_COMPILER_H_
