#include "daemon/output/step_syncer.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstddef>
#include <filesystem>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/formats/journal/journal.h"
#include "common/formats/journal/unsynced_journal.h"
#include "common/formats/manifest/stored_manifest.h"

namespace tensortap {
namespace {

// These limit how many journals that wait for a slow disk are listed, and how many keep a
// descriptor.
constexpr std::size_t kMaxJournals = 1024;
constexpr std::size_t kMaxOpenJournals = 16;

// Returns 0 if there is no such file.
std::uint64_t InodeOf(const Folder& folder, const std::string& name) {
  struct stat info{};
  return fstatat(folder.fd(), name.c_str(), &info, AT_SYMLINK_NOFOLLOW) == 0 ? info.st_ino : 0;
}

}  // namespace

void StepSyncer::RetireJournal(const Folder& root, const Folder& step, UniqueFd file) {
  const std::string name = UnsyncedJournalName(step);
  const bool is_below_root =
      std::filesystem::path(step.path()).parent_path().parent_path() == root.path();
  if (is_below_root && step.Move(kJournalFileName, root, name).ok()) root.ForgetWritten(name);
  if (step.Has(kJournalFileName)) {
    Add({.folder = Share(step), .name = kJournalFileName, .file = std::move(file)});
  } else {
    Add({.folder = Share(root), .name = name, .file = std::move(file)});
  }
}

void StepSyncer::AdoptJournals(const Folder& root, const std::string& rank_name) {
  changes_->AddEverything();
  const std::shared_ptr<const Folder> shared = Share(root);
  for (const std::string& name : root.List().value_or(std::vector<std::string>())) {
    if (name.starts_with(kUnsyncedJournalPrefix) && name.ends_with("-" + rank_name)) {
      Add({.folder = shared, .name = name});
    }
  }
}

std::shared_ptr<const Folder> StepSyncer::Share(const Folder& folder) const {
  if (!journals_.empty() && journals_.back().folder->path() == folder.path() &&
      journals_.back().folder->Inode() == folder.Inode()) {
    return journals_.back().folder;
  }
  std::size_t open_folders = 0;
  const Folder* last = nullptr;
  for (const RetiredJournal& journal : journals_) {
    if (std::exchange(last, journal.folder.get()) != journal.folder.get()) ++open_folders;
  }
  if (open_folders >= kMaxOpenJournals) return nullptr;
  absl::StatusOr<Folder> own = folder.ReopenFor(folder.writer());
  return own.ok() ? std::make_shared<const Folder>(*std::move(own)) : nullptr;
}

// A journal that is not remembered stays on the disk, which does no harm. Its step is synced
// anyway.
void StepSyncer::Add(RetiredJournal journal) {
  if (journal.folder == nullptr) return;
  if (journals_.size() >= kMaxJournals) {
    unlisted_.emplace(journal.folder, journal.name.substr(journal.name.rfind('-') + 1));
    return;
  }
  journal.inode = InodeOf(*journal.folder, journal.name);
  journal.request = thread_.next_request();
  if (journals_.size() >= kMaxOpenJournals) journal.file.Reset();
  // A new file may have got the inode of one that it replaced.
  std::erase_if(journals_, [&](const RetiredJournal& earlier) {
    return earlier.inode == journal.inode && earlier.name == journal.name;
  });
  journals_.push_back(std::move(journal));
}

void StepSyncer::SyncChanges() {
  const bool is_awaited = !journals_.empty() && journals_.back().request == thread_.next_request();
  if (is_awaited || !changes_->empty()) thread_.Request(*changes_);
}

absl::Status StepSyncer::RemoveSyncedJournals() {
  const SyncThread::Progress progress = thread_.TakeProgress();
  // The removals are synced too, or a power cut could bring a journal back and cast doubt on a
  // sound step.
  UnsyncedPaths removals;
  for (; !journals_.empty() && journals_.front().request <= progress.last_done;
       journals_.pop_front()) {
    RetiredJournal& journal = journals_.front();
    if (InodeOf(*journal.folder, journal.name) != journal.inode) continue;
    if (!progress.error.ok() && progress.first_failed <= journal.request &&
        journal.request <= progress.last_failed) {
      NoteFailure(journal, progress.error);
      continue;
    }
    journal.folder->RemoveFile(journal.name);
    if (journal.folder->Has(journal.name)) unlisted_.reset();
    removals.AddFolder(journal.folder->path());
  }
  if (!removals.empty()) {
    // If a journal waits for the next request, that request must sync its step and not only the
    // removals.
    if (!journals_.empty() && journals_.back().request == thread_.next_request()) SyncChanges();
    thread_.Request(removals);
  }
  // After an error some journals stay, and searching for them again would never end.
  if (!progress.error.ok()) unlisted_.reset();
  if (unlisted_ && journals_.empty()) {
    const auto [root, rank_name] = *std::exchange(unlisted_, std::nullopt);
    AdoptJournals(*root, rank_name);
    SyncChanges();
  }
  return progress.error;
}

// The kernel may have dropped what it could not write, so the journal is kept for `recover`.
void StepSyncer::NoteFailure(const RetiredJournal& journal, const absl::Status& error) {
  const absl::StatusOr<Folder> step = OpenStepOfUnsyncedJournal(*journal.folder, journal.name);
  if (!step.ok()) return;
  const Gap gap{
      .reason = kGapWriteError,
      .detail = absl::StrCat("The files may not have reached the disk: ", error.message())};
  if (!MarkIncomplete(*step, gap).ok()) step->RemoveFile(kManifestName);
}

absl::Status StepSyncer::Finish(std::chrono::seconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  absl::Status status;
  bool is_in_time = true;
  // Deleting a journal is a change too, so it takes more than one round.
  do {
    SyncChanges();
    is_in_time = thread_.Await(deadline);
    status.Update(RemoveSyncedJournals());
  } while (is_in_time && (!journals_.empty() || !changes_->empty()) &&
           std::chrono::steady_clock::now() < deadline);
  return status;
}

StepSyncer::~StepSyncer() {
  do {
    Finish(std::chrono::hours(1)).IgnoreError();
  } while (!journals_.empty());
}

}  // namespace tensortap
