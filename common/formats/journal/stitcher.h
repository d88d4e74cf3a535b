// Makes a step's files from its journal and nothing else, in one pass and in bounded memory.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/files/atomic_file.h"
#include "common/files/folder.h"
#include "common/formats/journal/journal.h"

namespace tensortap {

// Both members are JSON texts.
struct RunningCall {
  std::string name;
  std::string frames;
};

struct StitchedFiles {
  std::uint64_t records = 0;
  std::vector<FileSummary> files;
  std::vector<RunningCall> running;  // These are the innermost calls that are still open.
};

struct WarmFiles {
  void GrowFor(const Journal& journal, const Folder& folder);
  void GiveUp();

  WarmFile data;
  WarmFile stacks;
  WarmFile parents;
};

// Writes dump.json, stack.json and construct.json, or debug.json. Also writes calls.json,
// state.json and tokens.json if they have entries. None is replaced unless all could be written.
// Calls `keep_alive` often. They overwrite `warm`, if given. Aborted: they would have fewer than
// `min_records`.
absl::StatusOr<StitchedFiles> Stitch(const Journal& journal, const Folder& folder,
                                     RetiredFiles& retired, const std::function<void()>& keep_alive,
                                     std::uint64_t min_records = 0, WarmFiles* warm = nullptr);

}  // namespace tensortap
