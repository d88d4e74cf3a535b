// Says where a step's journal is kept between the end of the step and the moment when the step's
// files are on the disk.
//
// The journal leaves the step's folder before the trainer goes on, so that a script can list, copy
// or delete that folder at once. It moves beside step<N>, under a hidden name that gives its step
// and rank.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/files/folder.h"

namespace tensortap {

inline constexpr std::string_view kUnsyncedJournalPrefix = ".tensortap-unsynced-";

// Returns the hidden name for the journal of `step`, which is a folder step<N>/rank<R>.
std::string UnsyncedJournalName(const Folder& step);

// Opens the folder step<N>/rank<R> below `root` to which the journal called `name` belongs.
absl::StatusOr<Folder> OpenStepOfUnsyncedJournal(const Folder& root, std::string_view name);

// Returns a number that differs between machines and changes when a machine restarts, or 0 if the
// kernel doesn't give one. A journal stores it, since unsynced writes can be lost only if it has
// changed.
std::uint64_t BootId();

}  // namespace tensortap
