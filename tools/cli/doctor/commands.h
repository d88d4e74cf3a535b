// `tensortap doctor` checks that this machine can make a dump.
#ifndef TENSORTAP_TOOLS_CLI_DOCTOR_COMMANDS_H_
#define TENSORTAP_TOOLS_CLI_DOCTOR_COMMANDS_H_

#include "tools/cli/ui/command.h"

namespace tensortap {

Command DoctorCommand();

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_DOCTOR_COMMANDS_H_
