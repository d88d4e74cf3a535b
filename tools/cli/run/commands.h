// `tensortap run` and `preload-path` record a training script that has not been modified.
#ifndef TENSORTAP_TOOLS_CLI_RUN_COMMANDS_H_
#define TENSORTAP_TOOLS_CLI_RUN_COMMANDS_H_

#include "tools/cli/ui/command.h"

namespace tensortap {

Command RunCommand();
Command PreloadPathCommand();

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_RUN_COMMANDS_H_
