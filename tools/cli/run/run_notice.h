// Formats the notice that `tensortap run` prints before it starts the command.
#ifndef TENSORTAP_TOOLS_CLI_RUN_RUN_NOTICE_H_
#define TENSORTAP_TOOLS_CLI_RUN_RUN_NOTICE_H_

#include <string>

#include "common/config/output_limits.h"
#include "proto/config.pb.h"

namespace tensortap {

// Says what will be recorded, where it will go, and what bounds its size.
std::string AnnounceRun(const v1::Config& config, const OutputLimits& limits);

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_RUN_RUN_NOTICE_H_
