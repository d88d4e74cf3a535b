#include "daemon/takeover/interrupted_step.h"

#include "common/formats/manifest/manifest.h"
#include "common/recovery/recover_step.h"

namespace tensortap {

absl::Status InterruptedStep::Publish(std::uint64_t lost_records,
                                      const std::function<void()>& keep_alive) const {
  absl::Status lost = absl::DataLossError("the daemon died before it had begun a step's files");
  if (!folder_) return lost;
  const Gap cause{.reason = kGapDaemonDied,
                  .detail =
                      "The daemon died in this step, which was too large to replay or was of "
                      "level L2. The records that came after that were not written.",
                  .count = lost_records};
  const absl::StatusOr<Recovery> recovery = RecoverStep(*folder_, {.cause = cause,
                                                                   .is_known_incomplete = true,
                                                                   .keeps_journal = true,
                                                                   .keep_alive = keep_alive});
  if (!recovery.ok()) return recovery.status();
  return folder_->Has(kManifestName) ? absl::OkStatus() : lost;
}

absl::Status CloseLingeringStep(const Folder& folder, bool may_lack_kernels,
                                const std::function<void()>& keep_alive) {
  const Gap cause{.reason = kGapDaemonDied,
                  .detail =
                      "The daemon died just after this step. Any kernels that the runtime had "
                      "yet to deliver are missing."};
  return RecoverStep(folder, {.cause = cause,
                              .is_known_incomplete = may_lack_kernels,
                              .keeps_journal = true,
                              .keep_alive = keep_alive})
      .status();
}

}  // namespace tensortap
