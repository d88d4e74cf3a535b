#include "common/recovery/lost_writes.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/file_io.h"
#include "common/files/unsynced_paths.h"
#include "common/formats/dump/tensor_files.h"
#include "common/formats/journal/unsynced_journal.h"
#include "common/recovery/dump_tree.h"

namespace tensortap {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<Folder> OpenRoot(const Folder& step) {
  if (!IsRankFolderPath(step.path())) return absl::NotFoundError("it is not in a dump path");
  return Folder::OpenExisting(fs::path(step.path()).parent_path().parent_path());
}

// Lists the step's folder and its folder of tensors. The paths are relative to the step's folder.
absl::StatusOr<std::vector<std::string>> ListFiles(const Folder& step) {
  absl::StatusOr<std::vector<std::string>> names = step.List();
  if (!names.ok() || std::erase(*names, kTensorFolderName) == 0) return names;
  const absl::StatusOr<Folder> tensors = step.OpenFolder(kTensorFolderName);
  absl::StatusOr<std::vector<std::string>> inner =
      tensors.ok() ? tensors->List() : tensors.status();
  if (!inner.ok()) return inner;
  for (const std::string& name : *inner) {
    names->push_back(absl::StrCat(kTensorFolderName, "/", name));
  }
  return names;
}

// Returns whether the step is an L2 dump of kernels, which also has files outside its folder.
absl::StatusOr<bool> IsStepOfKernels(const Folder& step) {
  const absl::StatusOr<UniqueFd> file = step.OpenFile("dump.json", O_RDONLY);
  if (absl::IsNotFound(file.status())) return false;
  if (!file.ok()) return file.status();
  std::string header(64, '\0');
  return ReadAt(file->get(), 0, header) == 0 && absl::StrContains(header, R"("level":"L2")");
}

}  // namespace

absl::StatusOr<UniqueFd> OpenUnsyncedJournal(const Folder& step, int flags) {
  const absl::StatusOr<Folder> root = OpenRoot(step);
  return root.ok() ? root->OpenFile(UnsyncedJournalName(step), flags) : root.status();
}

void RemoveJournals(const Folder& step) {
  const auto remove = [](const Folder& folder, const std::string& name) {
    if (unlinkat(folder.fd(), name.c_str(), 0) == 0) fsync(folder.fd());
  };
  if (const absl::StatusOr<Folder> root = OpenRoot(step); root.ok()) {
    remove(*root, UnsyncedJournalName(step));
  }
  remove(step, kJournalFileName);
}

bool IsOfAnotherBoot(const Journal& journal, bool has_ended) {
  if (!journal.index().header) return has_ended;
  std::string scratch;
  const absl::StatusOr<Piece> header = journal.Read(*journal.index().header, scratch);
  // The first release recorded no boot ID, and its journals never left their steps' folders.
  return !header.ok() || header->key == 0 ? has_ended : header->key != BootId();
}

bool MayHaveLostWrites(const Folder& step) {
  const bool has_ended = !step.Has(kJournalFileName);
  const auto open_journal = [&] {
    return has_ended ? OpenUnsyncedJournal(step, O_RDONLY)
                     : step.OpenFile(kJournalFileName, O_RDONLY);
  };
  absl::StatusOr<UniqueFd> file = open_journal();
  if (!file.ok()) return false;
  // The daemon that is writing or syncing the step holds the lock.
  if (flock(file->get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
  const absl::StatusOr<Journal> journal = Journal::Load(*std::move(file));
  if (journal.ok() && !IsOfAnotherBoot(*journal, has_ended)) return false;
  // The daemon may have finished meanwhile, and be overwriting the file.
  return open_journal().ok();
}

absl::StatusOr<bool> HasFilesWithoutChecksums(const Folder& step) {
  const absl::StatusOr<std::vector<std::string>> names = ListFiles(step);
  if (!names.ok()) return names.status();
  const bool has_others = std::ranges::any_of(*names, [](const std::string& name) {
    return !name.starts_with('.') && !name.ends_with(".json") && !name.ends_with(".pt");
  });
  return has_others ? absl::StatusOr<bool>(true) : IsStepOfKernels(step);
}

absl::Status SyncStep(const Folder& step) {
  const absl::StatusOr<std::vector<std::string>> names = ListFiles(step);
  if (!names.ok()) return names.status();
  const absl::StatusOr<bool> has_kernels = IsStepOfKernels(step);
  if (!has_kernels.ok()) return has_kernels.status();

  UnsyncedPaths paths;
  paths.AddFileSystem(step.fd());
  if (*has_kernels) paths.AddEverything();
  const fs::path folder = step.path();
  for (const std::string& name : *names) {
    if (name != kJournalFileName) paths.AddFile(folder / name);
  }
  if (step.Has(kTensorFolderName)) paths.AddFolder(folder / kTensorFolderName);
  // The daemon may have made any of the folders on the way.
  for (fs::path above = folder; above.has_relative_path(); above = above.parent_path()) {
    paths.AddFolder(above);
  }
  return paths.Sync();
}

}  // namespace tensortap
