// One trainer's use of the disk: its limits, the syncing of its ended steps, and the reporting of
// errors. Every kind of step goes through it, so all kinds obey the same limits.
//
// Threading: one caller at a time.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "common/config/output_limits.h"
#include "common/files/allowed_roots.h"
#include "common/files/folder.h"
#include "common/files/unsynced_paths.h"
#include "daemon/output/disk_reserve.h"
#include "daemon/output/notices.h"
#include "daemon/output/output_budget.h"
#include "daemon/output/step_syncer.h"

namespace tensortap {

class Storage {
 public:
  // `changes` is the list to which the trainer's folders add the paths that they change.
  // `notices` must outlive this object.
  Storage(const OutputLimits& limits, AllowedRoots allowed, std::shared_ptr<UnsyncedPaths> changes,
          Notices& notices)
      : notices_(notices),
        budget_(limits, std::move(allowed)),
        reserve_(limits.min_free_bytes),
        syncer_(std::move(changes)) {}

  OutputBudget& budget() { return budget_; }
  [[nodiscard]] const OutputBudget& budget() const { return budget_; }
  DiskReserve& reserve() { return reserve_; }
  StepSyncer& syncer() { return syncer_; }

  // Returns whether the open step may write `demand` below `root`. If not, the step is cut.
  bool AdmitToDisk(const Folder& root, const DiskReserve::Demand& demand);
  // Makes the open step refuse all further data, and tells the user that the disk is nearly full.
  void CutStepForLackOfRoom();
  void ReportLackOfRoom();

  // Does nothing if `status` is OK.
  void ReportWriteError(const absl::Status& status);
  // Names the file in which the user can read what a write error has cost.
  void set_gaps_file(std::string_view name) { gaps_file_ = name; }

  // The next journal reuses the memory of the last one, which spares it the page faults.
  void KeepJournalBuffer(std::string buffer) { journal_buffer_.swap(buffer); }
  std::string TakeJournalBuffer() { return std::exchange(journal_buffer_, {}); }

  // The script may read its dump just after a step has ended, and would fail if a file vanished
  // under it. So journals are deleted only while recording is on, or once the dump is quiet.
  void NoteStepEnded() { step_ended_ = std::chrono::steady_clock::now(); }
  [[nodiscard]] bool is_quiet() const;
  void RemoveSyncedJournals();

  // Waits a few seconds at most for everything to reach the disk. The destructor waits for the
  // rest.
  void FinishSyncing();

 private:
  void ReportSyncError(const absl::Status& status);

  Notices& notices_;
  OutputBudget budget_;
  DiskReserve reserve_;
  StepSyncer syncer_;
  std::string gaps_file_ = "manifest.json";
  std::string journal_buffer_;
  std::chrono::steady_clock::time_point step_ended_;
};

}  // namespace tensortap
