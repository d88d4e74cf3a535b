// `tensortap -f FRAMEWORK compare` and `nan_analyze` take msprobe's flags and write its files.
#pragma once

#include <string>
#include <vector>

namespace tensortap {

// Runs the command and returns its exit status. It parses `words` itself, because CLI11 can't
// accept a flag such as -hl, which has one dash and two letters.
int RunAsMsprobe(const std::vector<std::string>& words);

}  // namespace tensortap
