// Implements `tensortap dump --last`, which asks a job's flight recorders to write the steps that
// they hold.
#pragma once

#include <cstdint>

#include "client/cluster/cluster.h"
#include "client/cluster/cluster_view.h"

namespace tensortap {

// Prints what was written, and returns the exit status.
int RequestFlight(const Cluster& cluster, const JobView& job, std::uint32_t steps, bool as_json);

}  // namespace tensortap
