// Detects whether a power cut may have taken data from a step that was not yet synced, and syncs
// steps.
#pragma once

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/files/folder.h"
#include "common/formats/journal/journal.h"
#include "common/libc/unique_fd.h"

namespace tensortap {

// Opens the journal that waits for `step` to be synced. NotFound: there is none.
absl::StatusOr<UniqueFd> OpenUnsyncedJournal(const Folder& step, int flags);

// Deletes both of the journals that `step` may have, so that they stay deleted after a power cut.
void RemoveJournals(const Folder& step);

// Returns whether the journal was written on another machine, or before this one was restarted.
// `has_ended` says that the journal had been moved out of its step's folder.
bool IsOfAnotherBoot(const Journal& journal, bool has_ended);

// Returns whether the step has a journal which shows that its machine may have gone down before the
// step was synced. The step's files are then not to be trusted until they are recovered.
bool MayHaveLostWrites(const Folder& step);

// Returns whether the step has files in which no checksum would show a loss of data.
absl::StatusOr<bool> HasFilesWithoutChecksums(const Folder& step);

// Returns once all of the step's files, and the folders that lead to them, are on the disk.
absl::Status SyncStep(const Folder& step);

}  // namespace tensortap
