// Finds the ranks' folders in and below a folder, such as a dump path or one step of it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace tensortap {

// Returns whether `path` ends in step<N>/rank<R>.
bool IsRankFolderPath(const std::filesystem::path& path);

// All paths in a DumpTree are absolute.
struct DumpTree {
  // Searches `top` without following the links below it.
  // InvalidArgument: `top` is not a folder, or holds no dump.
  static absl::StatusOr<DumpTree> Find(const std::string& top);

  // Deletes the journals that dead daemons left for steps that no longer exist.
  void RemoveLeftoverJournals() const;

  std::filesystem::path top;
  std::vector<std::filesystem::path> rank_folders;  // These are sorted with step2 before step10.
  std::vector<std::filesystem::path> folders_with_journals;
  std::vector<std::string> errors;  // Each message names a folder that could not be listed.
};

}  // namespace tensortap
