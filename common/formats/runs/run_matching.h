// Decides from their launchers' settings whether two processes belong to the same job or run.
//
// A job is one launch by its user. A launcher may restart the job, and each attempt is one run.
#pragma once

#include "common/formats/runs/run_records.pb.h"

namespace tensortap {

// Returns whether the two processes may belong to one job, though perhaps to different attempts.
bool MayShareJob(const runs::Member& first, const runs::Member& second);

// Returns whether the two processes are ranks of one run, provided that they were alive at the same
// time.
bool MayShareRun(const runs::Member& first, const runs::Member& second);

// Returns whether `late` may be a rank of the run of `member`, though it started after `member` had
// ended.
bool MayJoinLate(const runs::Member& late, const runs::Member& member);

// Returns whether `later` belongs to a later attempt of the job of `earlier`, and not to a new job
// that has the same name. `is_next_run` says that no other run used the dump path between the two.
bool IsLaterAttempt(const runs::Member& later, const runs::Member& earlier, bool is_next_run);

}  // namespace tensortap
