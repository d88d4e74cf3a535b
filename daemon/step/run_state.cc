#include "daemon/step/run_state.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "daemon/output/earlier_run.h"
#include "proto/abi/records.h"

namespace tensortap {

RunState::RunState(const ProducerOptions& options)
    : trainer(options.trainer),
      identity(kUnranked),
      notices(options.notify),
      dialect(Dialect::Of(trainer.framework())),
      start_time(absl::FormatTime("%Y%m%d%H%M%S", absl::Now(), absl::LocalTimeZone())) {
  if (trainer.has_rank() && trainer.rank() >= 0) {
    identity = {.rank = trainer.rank(), .world_size = std::max(trainer.world_size(), 1)};
  }
}

void RunState::Describe(v1::ProcessStatus& status) const {
  if (status.job().empty() || identity.rank != (status.has_rank() ? status.rank() : kNoRank)) {
    status.set_job(job_name());
    status.clear_rank();
    if (identity.rank != kNoRank) status.set_rank(identity.rank);
  }
  status.set_world_size(identity.world_size);
  status.set_problem(notices.problem());
  status.set_calls(tally.calls);
  status.set_records_written(tally.records);
  if (!tally.last_call.empty()) status.set_last_call(tally.unquoted_last_call());
  // A discarded step takes its sightings back.
  status.clear_first_non_finite();
  status.clear_first_nan();
  if (tally.first_non_finite) *status.mutable_first_non_finite() = *tally.first_non_finite;
  if (tally.first_nan) *status.mutable_first_nan() = *tally.first_nan;
}

void RunState::Save(saved::Checkpoint& checkpoint) const {
  checkpoint.set_rank(identity.rank);
  checkpoint.set_world_size(identity.world_size);
  checkpoint.set_has_identity(has_sent_identity);
  notices.Save(checkpoint);
  checkpoint.set_missing_said(missing_said);
  checkpoint.set_damaged_kernel_files(tally.damaged_kernel_files);
  checkpoint.set_time(start_time);
}

void RunState::Restore(const saved::Checkpoint& checkpoint) {
  identity = {.rank = std::max(checkpoint.rank(), kNoRank),
              .world_size = std::max(checkpoint.world_size(), 1)};
  has_sent_identity = checkpoint.has_identity();
  notices.Restore(checkpoint);
  missing_said = checkpoint.missing_said();
  tally.damaged_kernel_files = checkpoint.damaged_kernel_files();
  if (IsTimeFolderName(checkpoint.time())) start_time = checkpoint.time();

  const v1::ProcessStatus& status = checkpoint.status();
  tally.calls = status.calls();
  tally.records = status.records_written();
  if (!status.last_call().empty()) tally.last_call = '"' + status.last_call() + '"';
  if (status.has_first_non_finite()) tally.first_non_finite = status.first_non_finite();
  if (status.has_first_nan()) tally.first_nan = status.first_nan();
}

}  // namespace tensortap
