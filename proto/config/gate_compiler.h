#ifndef TENSORTAP_PROTO_CONFIG_GATE_COMPILER_H_
#define TENSORTAP_PROTO_CONFIG_GATE_COMPILER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "proto/config.pb.h"
#include "proto/gate.h"

namespace tensortap {

// InvalidArgument: the config is beyond what a gate can hold.
absl::StatusOr<std::unique_ptr<Gate>> CompileGate(const v1::Config& config);

}  // namespace tensortap

#endif  // TENSORTAP_PROTO_CONFIG_GATE_COMPILER_H_
