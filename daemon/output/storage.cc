#include "daemon/output/storage.h"

#include "absl/strings/str_cat.h"

namespace tensortap {
namespace {

constexpr std::chrono::seconds kQuietTime(2);

// An exiting job waits this long for its last step to be synced. Then the daemon goes on alone.
constexpr std::chrono::seconds kSyncTimeout(5);

}  // namespace

bool Storage::AdmitToDisk(const Folder& root, const DiskReserve::Demand& demand) {
  if (reserve_.is_cut()) return false;
  if (reserve_.Allows(root, demand)) return true;
  CutStepForLackOfRoom();
  return false;
}

void Storage::CutStepForLackOfRoom() {
  reserve_.CutStep();
  ReportLackOfRoom();
}

void Storage::ReportLackOfRoom() {
  notices_.set_problem(reserve_.Notice());
  notices_.SayOnce("reserve", notices_.problem());
}

void Storage::ReportWriteError(const absl::Status& status) {
  if (status.ok()) return;
  notices_.set_problem(status.message());
  notices_.SayOnce("write",
                   absl::StrCat("The dump can't be written: ", status.message(),
                                ". Training goes on, and writing is tried again at each stop() and "
                                "step(). Check the disk; each ",
                                gaps_file_, " says what is missing."));
}

bool Storage::is_quiet() const {
  return std::chrono::steady_clock::now() - step_ended_ > kQuietTime;
}

void Storage::RemoveSyncedJournals() { ReportSyncError(syncer_.RemoveSyncedJournals()); }

void Storage::FinishSyncing() { ReportSyncError(syncer_.Finish(kSyncTimeout)); }

void Storage::ReportSyncError(const absl::Status& status) {
  if (status.ok()) return;
  notices_.set_problem(status.message());
  notices_.SayOnce("sync", absl::StrCat("The dump may not have reached the disk: ",
                                        status.message(), ". Training goes on. Check the disk."));
}

}  // namespace tensortap
