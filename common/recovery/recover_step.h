// Makes valid files from the journal that a daemon left in a rank's folder.
#pragma once

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "common/files/folder.h"
#include "common/formats/manifest/manifest.h"

namespace tensortap {

struct RecoveryOptions {
  Gap cause;  // The manifest gets this gap, unless the journal shows that the step was over.
  // Set this if more was lost than the folder shows. The manifest then gets `cause` even if the
  // files are up to date.
  bool is_known_incomplete = false;
  // If this is set, the caller must sync the files and remove the journal.
  bool keeps_journal = false;
  std::function<void()> keep_alive = [] {};
};

struct Recovery {
  enum class Outcome : std::uint8_t {
    kNoJournal,
    kInUse,      // A daemon is writing the folder.
    kBlank,      // Nothing had been written to the journal yet.
    kFilesKept,  // The files already held all that the journal has.
    kRebuilt,
  };

  Outcome outcome;
  std::uint64_t records = 0;
};

// Returns whether a daemon is writing the folder's journal.
bool IsJournalInUse(const Folder& folder);

// The journal is removed only once the files are safely on disk, so the call may be repeated after
// any failure. Valid files are never replaced by ones with fewer records.
absl::StatusOr<Recovery> RecoverStep(const Folder& step, const RecoveryOptions& options);

}  // namespace tensortap
