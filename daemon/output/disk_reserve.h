// Keeps one producer from taking the last free space and inodes of its dump's file system, which
// the job's checkpoints may need.
//
// Asking the file system can take a round trip to a server. So each answer grants an allowance, a
// small share of the room that is left, and it is asked again once that is spent. Other writers are
// noticed then.
//
// Threading: one caller at a time.
#ifndef TENSORTAP_DAEMON_OUTPUT_DISK_RESERVE_H_
#define TENSORTAP_DAEMON_OUTPUT_DISK_RESERVE_H_

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

#include "common/files/folder.h"
#include "common/formats/manifest/manifest.h"

namespace tensortap {

inline constexpr std::string_view kGapLowDiskSpace = "low_disk_space";

class DiskReserve {
 public:
  // What is about to be written.
  struct Demand {
    std::uint64_t bytes = 0;
    std::uint64_t files = 0;
    // What will follow from it, such as the rest of a tensor.
    std::uint64_t later_bytes = 0;
    // The size of the step's journal, which its JSON files will need once more.
    std::uint64_t journal_bytes = 0;
  };

  // `min_free_bytes` is empty for the default, and 0 for no reserve at all.
  explicit DiskReserve(std::optional<std::uint64_t> min_free_bytes)
      : min_free_bytes_(min_free_bytes) {}
  DiskReserve(const DiskReserve&) = delete;
  DiskReserve& operator=(const DiskReserve&) = delete;
  ~DiskReserve() { Promise(device_, 0); }

  // Whether the demand leaves the reserve free. `root` is the dump path.
  bool Allows(const Folder& root, const Demand& demand);
  // The same, but it always asks the file system, and counts nothing as spent.
  bool Fits(const Folder& root, const Demand& demand);
  // Makes the next call of Allows ask the file system.
  void ForgetAllowance() { allowance_ = {}; }

  // The open step takes nothing more.
  void CutStep() { is_cut_ = true; }
  [[nodiscard]] bool is_cut() const { return is_cut_; }
  // `is_written` tells whether the step's manifest reached the disk.
  void EndStep(bool is_written);

  // Whether the dump already says that recording has stopped for lack of room.
  [[nodiscard]] bool is_marked() const { return is_marked_; }
  void set_marked(bool is_marked) { is_marked_ = is_marked; }
  // Whether it is marked, and there is still too little room to go on. It takes room for two steps
  // to go on, so that one step after another isn't begun and cut.
  bool IsStillShort(const Folder& root);

  // These describe the last demand that was refused.
  [[nodiscard]] Gap gap() const;
  [[nodiscard]] std::string Notice() const;

 private:
  struct Space {
    std::int64_t bytes = 0;
    std::int64_t files = 0;
  };

  [[nodiscard]] Space SpaceFor(const Demand& demand) const;
  // What could still be written after `needed`. Empty if that itself can't be.
  std::optional<Space> RoomAfter(const Folder& root, Space needed);
  // Tells this daemon's other producers how much this one has yet to write, and returns their sum.
  std::int64_t Promise(dev_t device, std::int64_t bytes);

  const std::optional<std::uint64_t> min_free_bytes_;
  std::int64_t block_bytes_ = 4096;
  dev_t device_ = 0;
  std::int64_t promised_bytes_ = 0;

  // Since the file system was last asked.
  Space allowance_;
  Demand last_asked_;

  Space step_;       // What the open step has demanded, apart from its journal.
  Space step_peak_;  // The most that it has needed in all.
  Space last_step_peak_;
  bool is_cut_ = false;
  bool is_marked_ = false;
  std::string shortage_;  // A clause.
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_OUTPUT_DISK_RESERVE_H_
