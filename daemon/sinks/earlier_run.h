// Tells an earlier run's dump from whatever else shares its folder, such as checkpoints.
#ifndef TENSORTAP_DAEMON_SINKS_EARLIER_RUN_H_
#define TENSORTAP_DAEMON_SINKS_EARLIER_RUN_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "daemon/sinks/folder.h"

namespace tensortap {

// Kernel dumps lie in folders named YYYYMMDDhhmmss.
bool IsTimeFolderName(std::string_view name);

// A step<N>, the rank_<R> of a kernel dump, or the gradient probe's rank<R>.
struct DumpedStep {
  std::string name;
  std::vector<std::string> parts;  // Empty if the whole folder is the dump's.
};

// Finds msprobe's step folders as well as ours.
absl::StatusOr<std::vector<DumpedStep>> FindDumpedSteps(const Folder& root);

absl::Status MoveDumpedStep(const DumpedStep& step, const Folder& root, const Folder& target);

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_SINKS_EARLIER_RUN_H_
