// Makes valid files from the journal that a daemon left in a rank's folder.
#ifndef TENSORTAP_COMMON_RECOVERY_RECOVER_STEP_H_
#define TENSORTAP_COMMON_RECOVERY_RECOVER_STEP_H_

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "common/files/folder.h"
#include "common/formats/manifest/manifest.h"

namespace tensortap {

struct RecoveryOptions {
  Gap cause;  // For the manifest, unless the journal shows that the step was over.
  // Whether more was lost than the folder shows, so that even files that are up to date need
  // `cause` in their manifest.
  bool is_known_incomplete = false;
  // Then nothing is synced either, and the caller sees to both.
  bool keeps_journal = false;
  std::function<void()> keep_alive = [] {};
};

struct Recovery {
  enum class Outcome : std::uint8_t {
    kNoJournal,
    kInUse,      // A daemon is writing the folder.
    kBlank,      // The journal had yet to be written to.
    kFilesKept,  // The files had all that the journal has.
    kRebuilt,
  };

  Outcome outcome;
  std::uint64_t records = 0;
};

// Whether a daemon is writing the folder's journal.
bool IsJournalInUse(const Folder& folder);

// The journal goes only once the files are safely on disk, so it may be tried again after any
// failure. Files that are sound are never replaced by ones with fewer records.
absl::StatusOr<Recovery> RecoverStep(const Folder& folder, const RecoveryOptions& options);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_RECOVERY_RECOVER_STEP_H_
