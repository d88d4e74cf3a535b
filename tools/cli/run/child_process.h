// Runs a command as a child, and passes its signals and exit status through, so that this program
// behaves like the command itself. The calling process must have only one thread.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace tensortap {

// Forwards signals to the child until it ends, and returns its wait status. The child is killed if
// this process dies. NotFound means that there is no such program.
absl::StatusOr<int> RunChild(std::vector<std::string> command);

// If a signal ended the child, ends this process with the same signal. Otherwise returns the
// child's exit status.
int ExitLikeChild(int wait_status);

}  // namespace tensortap
