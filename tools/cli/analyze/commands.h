// `tensortap compare`, `nan` and `show` analyse dumps that are on disk.
#ifndef TENSORTAP_TOOLS_CLI_ANALYZE_COMMANDS_H_
#define TENSORTAP_TOOLS_CLI_ANALYZE_COMMANDS_H_

#include "tools/cli/ui/command.h"

namespace tensortap {

Command CompareCommand();
Command NanCommand();
Command ShowCommand();

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_ANALYZE_COMMANDS_H_
