// `tensortap adump` reads the kernel dumps that CANN writes.
#ifndef TENSORTAP_TOOLS_CLI_ADUMP_COMMANDS_H_
#define TENSORTAP_TOOLS_CLI_ADUMP_COMMANDS_H_

#include "tools/cli/ui/command.h"

namespace tensortap {

Command AdumpCommand();

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_ADUMP_COMMANDS_H_
