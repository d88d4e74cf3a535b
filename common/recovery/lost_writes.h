// What a power cut may have taken from a step that was not yet synced, and how to tell.
#ifndef TENSORTAP_COMMON_RECOVERY_LOST_WRITES_H_
#define TENSORTAP_COMMON_RECOVERY_LOST_WRITES_H_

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

// Deletes the unsynced journals in `root` whose steps are gone.
void RemoveOrphanedJournals(const Folder& root);

// Whether it was written on another machine, or before this one was restarted. `has_ended` if it
// had left its step's folder.
bool IsOfAnotherBoot(const Journal& journal, bool has_ended);

// Whether the step has a journal that shows that its machine may have gone down before the step was
// synced. Its files are then not to be trusted until they are recovered.
bool MayHaveLostWrites(const Folder& step);

// Whether the step has files whose loss no checksum would show.
absl::StatusOr<bool> HasFilesWithoutChecksums(const Folder& step);

// Returns once all of the step's files, and the folders that lead to them, are on the disk.
absl::Status SyncStep(const Folder& step);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_RECOVERY_LOST_WRITES_H_
