// Formats the text that `tensortap status` and `tensortap watch` print.
#pragma once

#include <string>

#include "client/cluster/cluster_view.h"
#include "proto/rpc/status.pb.h"

namespace tensortap {

// Returns a table for each running job, and one line for each job that has ended.
std::string ViewAsText(const ClusterView& view);

// Returns a phrase such as "NaN at step 3, Functional.linear.0.forward".
std::string DescribeSighting(const v1::Sighting& sighting);

}  // namespace tensortap
