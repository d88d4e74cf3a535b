#include "daemon/takeover/interrupted_step.h"

#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "common/formats/manifest/manifest.h"
#include "common/recovery/recover_step.h"

namespace tensortap {

InterruptedStep::InterruptedStep(SessionState& state, const ReplayLog& log,
                                 const InheritedStep& inherited)
    : state_(state), log_(log) {
  if (!inherited.diverted_index) return;
  DumpRoot& root = *state.config.root();
  StepLedger& ledger = state.ledger;
  root.ResumeDiversion(ledger.rank(), *inherited.diverted_index);
  absl::StatusOr<Folder> folder =
      root.OpenRankFolder(ledger.number(), ledger.rank(), *inherited.diverted_index);
  if (!folder.ok()) return;
  folder_ = *std::move(folder);
  ledger.trail().Advance(root.folder(), ledger.rank(), ledger.number());
}

void InterruptedStep::Pause() {
  if (!state_.is_replaying) Publish().IgnoreError();
}

void InterruptedStep::End(std::string_view /*cut_short*/) {
  const absl::Status status = Publish();
  if (folder_ && (status.ok() || (absl::IsDataLoss(status) && !folder_->Has(kManifestName)))) {
    state_.storage.syncer().RetireJournal(state_.config.root()->folder(), *folder_);
  }
  state_.ledger.CountEndedStep({}, folder_ ? &*folder_ : nullptr, status, state_.keep_alive);
}

absl::Status InterruptedStep::Publish() {
  absl::Status status = RebuildFiles();
  if (!absl::IsDataLoss(status)) state_.storage.ReportWriteError(status);
  state_.run.notices.SayOnce(
      "interrupted",
      absl::StrCat(
          "Step ", state_.ledger.number(),
          " lacks what came after the daemon died. A new daemon has taken over, but it cannot "
          "continue a step that is very large or of level L2. Later steps are recorded."));
  return status;
}

absl::Status InterruptedStep::RebuildFiles() {
  absl::Status lost = absl::DataLossError("the daemon died before it had begun a step's files");
  if (!folder_) return lost;
  const Gap cause{.reason = kGapDaemonDied,
                  .detail =
                      "The daemon died in this step, which was too large to replay or was of "
                      "level L2. The records that came after that were not written.",
                  .count = log_.lost_records() + state_.ledger.dropped_in_step()};
  // The journal is kept until the rebuilt files are synced.
  const absl::StatusOr<Recovery> recovery =
      RecoverStep(*folder_, {.cause = cause,
                             .is_known_incomplete = true,
                             .keeps_journal = true,
                             .keep_alive = state_.keep_alive});
  if (!recovery.ok()) return recovery.status();
  return folder_->Has(kManifestName) ? absl::OkStatus() : lost;
}

}  // namespace tensortap
