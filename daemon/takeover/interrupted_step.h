// A step that was open when its daemon died, and that can't be replayed. Its files are rebuilt from
// the journal, and the records that come for it afterwards are only counted.
#ifndef TENSORTAP_DAEMON_TAKEOVER_INTERRUPTED_STEP_H_
#define TENSORTAP_DAEMON_TAKEOVER_INTERRUPTED_STEP_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "common/files/folder.h"

namespace tensortap {

class InterruptedStep {
 public:
  // `folder` is empty if the step never got one.
  explicit InterruptedStep(std::optional<Folder> folder) : folder_(std::move(folder)) {}

  // Writes the files and the manifest. The journal stays, until they are synced.
  absl::Status Publish(std::uint64_t lost_records, const std::function<void()>& keep_alive) const;

  // May be null.
  [[nodiscard]] const Folder* folder() const { return folder_ ? &*folder_ : nullptr; }

 private:
  std::optional<Folder> folder_;
};

// For a step of kernels that had ended, and still has its journal. `may_lack_kernels` unless a
// later step had begun, which would have got any new ones. The journal stays here too.
absl::Status CloseLingeringStep(const Folder& folder, bool may_lack_kernels,
                                const std::function<void()>& keep_alive);

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_TAKEOVER_INTERRUPTED_STEP_H_
