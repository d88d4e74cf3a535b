// What `tensortap run` says before its command starts.
#ifndef TENSORTAP_TOOLS_CLI_RUN_NOTICE_H_
#define TENSORTAP_TOOLS_CLI_RUN_NOTICE_H_

#include <string>

#include "proto/config.pb.h"
#include "proto/rpc/output_limits.h"

namespace tensortap {

// Says what will be recorded, where it will go, and what bounds its size.
std::string AnnounceRun(const v1::Config& config, const OutputLimits& limits);

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_RUN_NOTICE_H_
