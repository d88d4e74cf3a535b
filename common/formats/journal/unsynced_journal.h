// Where a step's journal waits between the end of the step and the moment its files are on the
// disk.
//
// It leaves the step's folder before the trainer goes on, so that a script can list, copy or delete
// that folder at once. It lies beside step<N>, under a hidden name that says whose it is.
#ifndef TENSORTAP_COMMON_FORMATS_JOURNAL_UNSYNCED_JOURNAL_H_
#define TENSORTAP_COMMON_FORMATS_JOURNAL_UNSYNCED_JOURNAL_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/files/folder.h"

namespace tensortap {

inline constexpr std::string_view kUnsyncedJournalPrefix = ".tensortap-unsynced-";

// The name for the journal of `step`, which is a step<N>/rank<R>.
std::string UnsyncedJournalName(const Folder& step);

// The step<N>/rank<R> below `root` that the journal of that name belongs to.
absl::StatusOr<Folder> OpenStepOfUnsyncedJournal(const Folder& root, std::string_view name);

// Differs between machines, and after each restart of one. A journal keeps it, since writes that
// were not synced can be lost only if it has changed. 0 if the kernel doesn't tell.
std::uint64_t BootId();

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_FORMATS_JOURNAL_UNSYNCED_JOURNAL_H_
