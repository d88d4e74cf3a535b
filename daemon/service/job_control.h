// Implements Arm and Decide of proto/rpc/daemon.proto for this daemon's processes of one job.
#pragma once

#include "absl/status/statusor.h"
#include "daemon/service/attachment_registry.h"
#include "proto/rpc/daemon.pb.h"

namespace tensortap {

absl::StatusOr<v1::SwitchReply> ArmJob(const AttachmentRegistry& registry,
                                       const v1::ArmRequest& request);
absl::StatusOr<v1::SwitchReply> DecideJob(const AttachmentRegistry& registry,
                                          const v1::DecideRequest& request);

}  // namespace tensortap
