#ifndef TENSORTAP_TOOLS_CLI_RUN_PRELOAD_PATH_H_
#define TENSORTAP_TOOLS_CLI_RUN_PRELOAD_PATH_H_

#include <string>

#include "absl/status/statusor.h"

namespace tensortap {

// Returns a path to the installed preload library that is safe to put in LD_PRELOAD.
absl::StatusOr<std::string> FindPreloadLibrary();

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_RUN_PRELOAD_PATH_H_
