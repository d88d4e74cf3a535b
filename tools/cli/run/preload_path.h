#ifndef TENSORTAP_TOOLS_CLI_RUN_PRELOAD_PATH_H_
#define TENSORTAP_TOOLS_CLI_RUN_PRELOAD_PATH_H_

#include <string>

#include "absl/status/statusor.h"

namespace tensortap {

// The preload shim that was installed with this program, by a path that LD_PRELOAD can hold.
absl::StatusOr<std::string> FindPreloadLibrary();

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_RUN_PRELOAD_PATH_H_
