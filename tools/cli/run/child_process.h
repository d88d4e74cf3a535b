// Runs a command so that whoever started this program can't tell it from the command itself.
// For a process with one thread.
#ifndef TENSORTAP_TOOLS_CLI_RUN_CHILD_PROCESS_H_
#define TENSORTAP_TOOLS_CLI_RUN_CHILD_PROCESS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace tensortap {

// Passes signals on until it ends, and returns its wait status. It dies if this process does.
// NotFound: there is no such program.
absl::StatusOr<int> RunChild(std::vector<std::string> command);

// Dies of the signal that ended the child, if one did, or else returns its exit status.
int ExitLikeChild(int wait_status);

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_RUN_CHILD_PROCESS_H_
