// `tensortap config` checks a config file.
#ifndef TENSORTAP_TOOLS_CLI_CONFIG_COMMANDS_H_
#define TENSORTAP_TOOLS_CLI_CONFIG_COMMANDS_H_

#include "tools/cli/ui/command.h"

namespace tensortap {

Command ConfigCommand();

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_CONFIG_COMMANDS_H_
