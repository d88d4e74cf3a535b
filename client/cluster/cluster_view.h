// What many daemons said, put together by job, with what is amiss in each.
#ifndef TENSORTAP_CLIENT_CLUSTER_CLUSTER_VIEW_H_
#define TENSORTAP_CLIENT_CLUSTER_CLUSTER_VIEW_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "client/cluster/cluster.h"
#include "proto/rpc/status.pb.h"

namespace tensortap {

struct RankView {
  std::size_t node;  // An index of the view's nodes.
  v1::ProcessStatus status;
  std::string straggling = {};  // Why it counts as a straggler; empty if it doesn't.

  [[nodiscard]] bool has_left() const {
    return status.state() == v1::ProcessStatus::STATE_EXITED ||
           status.state() == v1::ProcessStatus::STATE_DIED;
  }
};

struct JobView {
  std::string name;
  std::int32_t world_size = 1;
  std::vector<RankView> ranks = {};  // In order, with those that have left and not been replaced.
  std::string missing_ranks = {};    // Those not attached to any of these nodes, as in "2,4-7".
  double stalled_seconds = 0;        // Non-zero if no rank has begun a step for unusually long.
  bool has_ended = false;            // Every rank has left.
};

struct ClusterView {
  std::vector<NodeReport> nodes;  // Without their processes.
  std::vector<JobView> jobs;      // By name.

  // A daemon that answered under two names counts once.
  static ClusterView Merge(std::vector<NodeReport> reports);
};

std::string_view StateName(const v1::ProcessStatus& process);

// As in "0-3,7". `numbers` must rise.
std::string FormatRanges(const std::vector<std::int64_t>& numbers);

}  // namespace tensortap

#endif  // TENSORTAP_CLIENT_CLUSTER_CLUSTER_VIEW_H_
