// `tensortap status`, `watch`, `tail`, `dump` and `set` inspect and control running jobs.
#ifndef TENSORTAP_TOOLS_CLI_LIVE_COMMANDS_H_
#define TENSORTAP_TOOLS_CLI_LIVE_COMMANDS_H_

#include "tools/cli/ui/command.h"

namespace tensortap {

Command StatusCommand();
Command WatchCommand();
Command TailCommand();
Command DumpCommand();
Command SetCommand();

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_LIVE_COMMANDS_H_
