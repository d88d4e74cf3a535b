// The commands that need a framework, NumPy or a plotting library are written in Python.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tools/cli/ui/command.h"

namespace tensortap {

// Returns only their names and summaries, for --help. Python parses their flags.
std::vector<Command> PythonCommands();
bool IsPythonCommand(std::string_view name);

// Replaces this process with Python. Returns an exit status only if Python can't be started.
int RunInPython(const std::vector<std::string>& words);

}  // namespace tensortap
