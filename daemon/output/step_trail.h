// Remembers a producer's latest folder, so that each manifest can name the step before its own.
//
// Those names form a chain, by which a reader tells a folder that has been lost from a step in
// which the script never called start().
#ifndef TENSORTAP_DAEMON_OUTPUT_STEP_TRAIL_H_
#define TENSORTAP_DAEMON_OUTPUT_STEP_TRAIL_H_

#include <cstdint>
#include <optional>

#include "common/files/folder.h"
#include "daemon/checkpoint/checkpoint.pb.h"

namespace tensortap {

class StepTrail {
 public:
  // Call it once `root` has the folder of `step`. It returns the step of the previous folder. The
  // chain starts afresh under another rank or root, as when a script moves its dump between steps.
  std::optional<std::int64_t> Advance(const Folder& root, std::int32_t rank, std::int64_t step) {
    const std::uint64_t inode = root.Inode();
    std::optional<std::int64_t> previous;
    if (last_.root() == root.path() && last_.root_inode() == inode && last_.rank() == rank) {
      previous = last_.step();
    }
    last_.set_root(root.path());
    last_.set_root_inode(inode);
    last_.set_rank(rank);
    last_.set_step(step);
    return previous;
  }

  void Save(saved::Checkpoint& checkpoint) const { *checkpoint.mutable_last_folder() = last_; }
  void Restore(const saved::Checkpoint& checkpoint) { last_ = checkpoint.last_folder(); }

 private:
  saved::LastFolder last_;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_OUTPUT_STEP_TRAIL_H_
