// Formats the summary that `tensortap run` prints after the command ends.
#ifndef TENSORTAP_TOOLS_CLI_RUN_RUN_SUMMARY_H_
#define TENSORTAP_TOOLS_CLI_RUN_RUN_SUMMARY_H_

#include <string>
#include <vector>

#include "proto/rpc/status.pb.h"

namespace tensortap {

// Returns a few lines, based on the last status of each process that attached.
std::string SummariseRun(const std::vector<v1::ProcessStatus>& processes);

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_RUN_RUN_SUMMARY_H_
