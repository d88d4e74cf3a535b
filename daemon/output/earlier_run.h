// Moves an earlier run's dump out of the way, and leaves whatever else shares its folder, such as
// checkpoints.
#pragma once

#include <functional>
#include <string_view>

#include "absl/status/status.h"
#include "common/files/folder.h"
#include "daemon/output/notices.h"

namespace tensortap {

class RunFolder;

// Kernel dumps lie in folders named YYYYMMDDhhmmss.
bool IsTimeFolderName(std::string_view name);

// Makes the dump path ready for `run`, by moving the dumps that it holds, msprobe's as well as
// ours, to earlier_runs/<N>. Does nothing if the run is ready or is diverted.
//
// Each member of the run calls this before it writes, and any number may do so at once. So none has
// to wait for another, which might have died.
absl::Status MoveEarlierRunAside(const Folder& dump, const RunFolder& run, Notices& notices,
                                 const std::function<void()>& keep_alive);

}  // namespace tensortap
