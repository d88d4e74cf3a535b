// Formats what `tensortap run` prints before it starts the command, and after the command ends.

#pragma once

#include <string>
#include <vector>

#include "common/config/output_limits.h"
#include "proto/config.pb.h"
#include "proto/rpc/status.pb.h"

namespace tensortap {

// Says what will be recorded, where it will go, and what bounds its size.
std::string AnnounceRun(const v1::Config& config, const OutputLimits& limits);

// Returns a few lines, based on the last status of each process that attached.
std::string SummariseRun(std::vector<v1::ProcessStatus> processes);

}  // namespace tensortap
