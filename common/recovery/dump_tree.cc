#include "common/recovery/dump_tree.h"

#include <algorithm>
#include <cstring>
#include <string_view>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/files/folder.h"
#include "common/formats/journal/journal.h"
#include "common/formats/journal/unsynced_journal.h"
#include "common/formats/manifest/manifest.h"

namespace tensortap {
namespace {

namespace fs = std::filesystem;

bool IsNumbered(std::string_view name, std::string_view prefix) {
  return absl::ConsumePrefix(&name, prefix) && std::ranges::all_of(name, absl::ascii_isdigit);
}

// Recognises a rank's folder that was copied out under another name.
bool HasStepFiles(const fs::path& folder) {
  std::error_code error;
  const auto has = [&](const char* name) { return fs::exists(folder / name, error); };
  return has(kManifestName) && (has("dump.json") || has("debug.json") || has(kJournalFileName));
}

void Search(const fs::path& folder, DumpTree& tree) {
  if (IsRankFolderPath(folder) || HasStepFiles(folder)) {
    tree.rank_folders.push_back(folder);
    return;
  }
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code gone;
    if (fs::is_directory(entry->symlink_status(gone))) {
      Search(entry->path(), tree);
    } else if (entry->path().filename().native().starts_with(kUnsyncedJournalPrefix)) {
      if (std::ranges::count(tree.folders_with_journals, folder) == 0)
        tree.folders_with_journals.push_back(folder);
    }
  }
  if (error)
    tree.errors.push_back(absl::StrCat("Can't list ", folder.native(), ": ", error.message()));
}

}  // namespace

bool IsRankFolderPath(const fs::path& path) {
  return IsNumbered(path.filename().native(), "rank") &&
         IsNumbered(path.parent_path().filename().native(), "step");
}

absl::StatusOr<DumpTree> DumpTree::Find(const std::string& top) {
  DumpTree tree;
  std::error_code error;
  tree.top = fs::canonical(top, error);
  if (error || !fs::is_directory(tree.top, error)) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"", top, "\" is not a folder", error ? ": " + error.message() : "",
                     ". Give a dump path, or a step's or a rank's folder in one."));
  }
  Search(tree.top, tree);
  if (tree.rank_folders.empty() && tree.errors.empty()) {
    return absl::InvalidArgumentError(absl::StrCat("There is no step<N>/rank<R> in or below \"",
                                                   top, "\". Give the config's dump_path."));
  }
  std::ranges::sort(tree.rank_folders, [](const fs::path& left, const fs::path& right) {
    return strverscmp(left.c_str(), right.c_str()) < 0;
  });
  return tree;
}

void DumpTree::RemoveLeftoverJournals() const {
  for (const fs::path& path : folders_with_journals) {
    const absl::StatusOr<Folder> folder = Folder::OpenExisting(path);
    if (!folder.ok()) continue;
    for (const std::string& name : folder->List().value_or(std::vector<std::string>())) {
      if (name.starts_with(kUnsyncedJournalPrefix) &&
          absl::IsNotFound(OpenStepOfUnsyncedJournal(*folder, name).status())) {
        folder->RemoveFile(name);
      }
    }
  }
}

}  // namespace tensortap
