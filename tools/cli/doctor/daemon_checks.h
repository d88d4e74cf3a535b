// Tries the two things that a trainer does at start-up: reaching a daemon and sharing memory with
// it.
#ifndef TENSORTAP_TOOLS_CLI_DOCTOR_DAEMON_CHECKS_H_
#define TENSORTAP_TOOLS_CLI_DOCTOR_DAEMON_CHECKS_H_

#include <filesystem>

#include "tools/cli/doctor/finding.h"

namespace tensortap {

// Reports the checks "daemon" and "shared-memory". `package` is the folder with bin/ and lib/.
void CheckDaemon(const std::filesystem::path& package, const FindingSink& report);

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_DOCTOR_DAEMON_CHECKS_H_
