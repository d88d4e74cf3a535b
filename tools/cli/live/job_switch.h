// Changes a running job's config at one step on all its ranks; see proto/abi/gate_board.h.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cluster/cluster.h"
#include "client/cluster/cluster_view.h"
#include "proto/config.pb.h"

namespace tensortap {

struct SwitchRequest {
  v1::ConfigChange change;
  std::int64_t step_count = 0;  // The change lasts for this many steps, or for good if it is 0.
  bool is_partial = false;      // If true, unreachable ranks don't prevent the change.
  std::chrono::milliseconds timeout;
};

struct SwitchOutcome {
  std::int64_t first_step = 0;
  // The ranks that switch at `first_step`, in ascending order.
  std::vector<std::int64_t> ranks = {};
  v1::Config config = {};  // The new config of one of those ranks.
  std::vector<std::string> warnings = {};
  // Each is a sentence about a group of ranks that did not switch.
  std::vector<std::string> failures = {};
};

// `job` must belong to `view`, which must be recent. If this returns an error, nothing has changed.
absl::StatusOr<SwitchOutcome> SwitchJob(const Cluster& cluster, const ClusterView& view,
                                        const JobView& job, const SwitchRequest& request);

}  // namespace tensortap
