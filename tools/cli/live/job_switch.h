// Changes a running job's config at one step on all its ranks; see proto/abi/gate_board.h.
#ifndef TENSORTAP_TOOLS_CLI_LIVE_JOB_SWITCH_H_
#define TENSORTAP_TOOLS_CLI_LIVE_JOB_SWITCH_H_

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
  std::int64_t step_count = 0;  // 0 makes the change last.
  bool is_partial = false;      // Go on without the ranks that can't be reached.
  std::chrono::milliseconds timeout;
};

struct SwitchOutcome {
  std::int64_t first_step = 0;
  std::vector<std::int64_t> ranks = {};  // Those that switch at that step, rising.
  v1::Config config = {};                // Of one of them.
  std::vector<std::string> warnings = {};
  std::vector<std::string> failures = {};  // A sentence on each group of ranks that doesn't.
};

// `job` is of `view`, which is fresh. After an error nothing has changed.
absl::StatusOr<SwitchOutcome> SwitchJob(const Cluster& cluster, const ClusterView& view,
                                        const JobView& job, const SwitchRequest& request);

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_LIVE_JOB_SWITCH_H_
