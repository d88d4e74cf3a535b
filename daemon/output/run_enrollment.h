// Decides which run a process belongs to when it first writes to a dump path, without using locks.
//
// The process joins a run if that run lacks its rank, was launched in the same way, and was alive
// when the process started. Otherwise it begins a new run. A new run gets the dump path itself if
// all runs there are over, and else a folder in diverted/.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/files/folder.h"
#include "common/formats/runs/run_folder.h"
#include "daemon/output/notices.h"

namespace tensortap {

// A process that wants to write to a dump path. Its times are by the clock of the dump's file
// system, like those of a runs::Member.
struct JoiningProcess {
  std::string rank_name;
  runs::Member member;
  std::int64_t started_ms = 0;
  // These say when the process claimed the dump path, and which run was the newest there at that
  // time.
  std::int64_t claimed_ms = 0;
  std::uint32_t newest_run_at_claim = 0;
};

// Returns the run in `dump` in which the process with that id has that rank, if there is one.
absl::StatusOr<std::optional<RunFolder>> FindOwnRun(const Folder& dump,
                                                    const std::string& rank_name,
                                                    std::uint64_t member_id);

// Returns the run that now has the process as a member. It waits if it must learn whether a run
// on another machine is alive, and calls `keep_alive` meanwhile.
absl::StatusOr<RunFolder> Enroll(const Folder& dump, const JoiningProcess& process,
                                 Notices& notices, const std::function<void()>& keep_alive);

}  // namespace tensortap
