// Makes one producer's ended steps survive a power cut, and keeps each one's journal until they do.
//
// Only Finish and destruction wait for the disk. Journals are deleted by the caller's thread, and
// only in RemoveSyncedJournals, so that the caller can pick moments at which the script is not
// walking through its dump.
//
// Threading: one caller at a time.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "common/files/folder.h"
#include "common/files/unsynced_paths.h"
#include "common/libc/unique_fd.h"
#include "daemon/output/sync_thread.h"

namespace tensortap {

class StepSyncer {
 public:
  // `changes` is the list to which the trainer's folders add the paths that they change.
  explicit StepSyncer(std::shared_ptr<UnsyncedPaths> changes) : changes_(std::move(changes)) {}
  StepSyncer(const StepSyncer&) = delete;
  StepSyncer& operator=(const StepSyncer&) = delete;
  // Waits for whatever Finish has left unsynced, however long that takes.
  ~StepSyncer();

  // Takes the journal out of `step`, whose files are final and lie below `root`. `file` holds its
  // lock.
  void RetireJournal(const Folder& root, const Folder& step, UniqueFd file = {});

  // Takes over the journals that a dead daemon had retired for that rank, and all that it had not
  // synced.
  void AdoptJournals(const Folder& root, const std::string& rank_name);

  // Begins to sync all that has changed so far.
  void SyncChanges();

  // Deletes the journals whose steps are synced. If a sync failed, the journal stays, and the
  // step's manifest says so.
  absl::Status RemoveSyncedJournals();

  // Returns once everything is synced and no journal is left, or after `timeout`.
  absl::Status Finish(std::chrono::seconds timeout);

 private:
  struct RetiredJournal {
    std::shared_ptr<const Folder> folder;
    std::string name;
    // The inode tells this journal from another run's journal of the same name.
    std::uint64_t inode = 0;
    std::uint64_t request = 0;  // This request of the SyncThread syncs the journal's step.
    UniqueFd file = {};
  };

  // Returns a handle on the folder for a journal to keep, or null if that would take too many
  // descriptors.
  [[nodiscard]] std::shared_ptr<const Folder> Share(const Folder& folder) const;
  void Add(RetiredJournal journal);
  static void NoteFailure(const RetiredJournal& journal, const absl::Status& error);

  const std::shared_ptr<UnsyncedPaths> changes_;
  std::deque<RetiredJournal> journals_;
  // If journals_ had no room for some journals, this has their folder and their rank's name, by
  // which they are found again later.
  std::optional<std::pair<std::shared_ptr<const Folder>, std::string>> unlisted_;
  SyncThread thread_;
};

}  // namespace tensortap
