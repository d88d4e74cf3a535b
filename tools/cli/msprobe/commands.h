// These commands take msprobe's flags and write its files: `compare -tp -gp` and `overflow_check`
// as in msprobe 26.2, and `-f FRAMEWORK compare` and `nan_analyze` as in 8.1.2.
#pragma once

#include <string>
#include <vector>

#include "tools/cli/ui/command.h"

namespace tensortap {

// Returns whether `words`, which follow the program's name, are one of msprobe's command lines.
bool IsMsprobeCommandLine(const std::vector<std::string>& words);

// Runs such a command line, and returns its exit status.
int RunAsMsprobe(const std::vector<std::string>& words);

// Writes an .xlsx file from standard input, which has a JSON list on each line. The first list has
// the columns' titles. Returns the exit status.
int WriteWorkbook(const std::string& path);

// Returns only the name and the summary, for --help.
Command OverflowCheckCommand();

}  // namespace tensortap
