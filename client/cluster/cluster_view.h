// Merges the status of many daemons by job, and works out what is wrong in each job.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "client/cluster/cluster.h"
#include "proto/rpc/status.pb.h"

namespace tensortap {

struct RankView {
  std::size_t node;  // This is an index into ClusterView::nodes.
  v1::ProcessStatus status;
  std::string straggling = {};  // This says why the rank counts as a straggler, or is empty.

  [[nodiscard]] bool has_left() const {
    return status.state() == v1::ProcessStatus::STATE_EXITED ||
           status.state() == v1::ProcessStatus::STATE_DIED;
  }
};

struct JobView {
  std::string name;
  std::int32_t world_size = 1;
  // The ranks are in order, and include those that have left and not been replaced.
  std::vector<RankView> ranks = {};
  std::string missing_ranks = {};  // These ranks are attached to none of the nodes, as in "2,4-7".
  double stalled_seconds = 0;  // This is non-zero if no rank has begun a step for unusually long.
  bool has_ended = false;      // Every rank has left.
};

struct ClusterView {
  std::vector<NodeReport> nodes;  // The reports' processes have been moved to `jobs`.
  std::vector<JobView> jobs;      // The jobs are sorted by name.

  // A daemon that answered under two names counts once.
  static ClusterView Merge(std::vector<NodeReport> reports);
};

std::string_view StateName(const v1::ProcessStatus& process);

// Returns text such as "0-3,7". `numbers` must be in rising order.
std::string FormatRanges(const std::vector<std::int64_t>& numbers);

}  // namespace tensortap
