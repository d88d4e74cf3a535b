// What the launchers of two processes say about whether the processes belong together.
//
// A job is one launch by its user. A launcher may restart the job, and each attempt is one run.
#ifndef TENSORTAP_COMMON_FORMATS_RUNS_RUN_KINSHIP_H_
#define TENSORTAP_COMMON_FORMATS_RUNS_RUN_KINSHIP_H_

#include "common/formats/runs/run_records.pb.h"

namespace tensortap {

// Whether the two may be parts of one job, and even of different attempts.
bool MayShareJob(const runs::Member& first, const runs::Member& second);

// Whether the two are ranks of one run, provided that they were alive at the same time.
bool MayShareRun(const runs::Member& first, const runs::Member& second);

// Whether `late` may be a rank of the run of `member`, though it started after that one had ended.
bool MayJoinLate(const runs::Member& late, const runs::Member& member);

// Whether `later` is of a later attempt of the job of `earlier`, and not of a rerun that has the
// same name. `is_next_run` says that no other run used the dump path between the two.
bool IsLaterAttempt(const runs::Member& later, const runs::Member& earlier, bool is_next_run);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_FORMATS_RUNS_RUN_KINSHIP_H_
