// `tensortap verify` and `recover` check the files of a dump and rebuild them.
#ifndef TENSORTAP_TOOLS_CLI_VERIFY_COMMANDS_H_
#define TENSORTAP_TOOLS_CLI_VERIFY_COMMANDS_H_

#include "tools/cli/ui/command.h"

namespace tensortap {

Command VerifyCommand();
Command RecoverCommand();

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_VERIFY_COMMANDS_H_
