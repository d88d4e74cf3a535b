// Describes what a config's filters select. The two warnings are for a user whose `rank` or `step`
// can't give what they expect. Only one rank of a job gives each warning. The text is empty on the
// other ranks, and when all is well.
#pragma once

#include <cstdint>
#include <string>

#include "proto/abi/records.h"
#include "proto/config.pb.h"

namespace tensortap {

std::string DescribeAbsentRanks(const v1::Config& config, IdentityRecord identity);

// Returns the warning for a process that ends without having recorded any step.
std::string DescribeUnreachedSteps(const v1::Config& config, IdentityRecord identity,
                                   std::int64_t last_step);

// Returns the manifest's "filters", which has just the settings that leave something out.
std::string FiltersAsJson(const v1::Config& config, std::uint64_t keep_steps);

}  // namespace tensortap
