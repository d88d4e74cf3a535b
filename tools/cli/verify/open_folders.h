// Finds the steps that a daemon is still writing, where the lock on their journal can't show it:
// the daemon is on another node and locks are local, or the file system has no locks.
#pragma once

#include <filesystem>
#include <set>
#include <vector>

namespace tensortap {

// Returns those of the rank folders that have a journal and a live daemon. If a daemon on another
// node has died only minutes ago, it takes ten seconds to be sure of that.
std::set<std::filesystem::path> FindOpenFolders(const std::vector<std::filesystem::path>& folders);

}  // namespace tensortap
