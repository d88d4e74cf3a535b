// What to tell a user whose `rank` or `step` can't give what they expect. Each sentence is for one
// rank of a job to say, and is empty for the others and when all is well.
#ifndef TENSORTAP_DAEMON_STEP_SELECTION_REPORT_H_
#define TENSORTAP_DAEMON_STEP_SELECTION_REPORT_H_

#include <cstdint>
#include <string>

#include "proto/abi/records.h"
#include "proto/config.pb.h"

namespace tensortap {

std::string DescribeAbsentRanks(const v1::Config& config, IdentityRecord identity);

// For a process that ends without having recorded any step.
std::string DescribeUnreachedSteps(const v1::Config& config, IdentityRecord identity,
                                   std::int64_t last_step);

// The manifest's "filters": each setting that leaves something out, and no other.
std::string FiltersAsJson(const v1::Config& config, std::uint64_t keep_steps);

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_STEP_SELECTION_REPORT_H_
