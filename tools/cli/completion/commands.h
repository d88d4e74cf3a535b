// `tensortap completion` completes command lines in a shell. Each shell's script only asks this
// program for candidates, so an installed script stays correct when the commands change.
#pragma once

#include <string>
#include <vector>

#include "tools/cli/ui/command.h"

namespace tensortap {

Command CompletionCommand();

// Prints the possible completions of the last of `words`, and returns the exit status.
int Complete(const Command& root, const std::vector<std::string>& words);

}  // namespace tensortap
