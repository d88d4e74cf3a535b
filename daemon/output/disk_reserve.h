// Keeps one producer from taking the last free space and inodes of its dump's file system, which
// the job's checkpoints may need.
//
// Asking the file system can take a round trip to a server. So each answer grants an allowance, a
// small share of the room that is left, and it is asked again once that is spent. Other writers are
// noticed then.
//
// Threading: one caller at a time.
#pragma once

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
    // This is what will have to be written as a result, such as the rest of a tensor.
    std::uint64_t later_bytes = 0;
    // The step's JSON files will take about as much room again as its journal.
    std::uint64_t journal_bytes = 0;
  };

  // `min_free_bytes` is empty for the default, and 0 for no reserve at all.
  explicit DiskReserve(std::optional<std::uint64_t> min_free_bytes)
      : min_free_bytes_(min_free_bytes) {}
  DiskReserve(const DiskReserve&) = delete;
  DiskReserve& operator=(const DiskReserve&) = delete;
  ~DiskReserve() { SharePendingBytes(device_, 0); }

  // Returns whether the demand leaves the reserve free. `root` is the dump path.
  bool Allows(const Folder& root, const Demand& demand);
  // Answers like Allows, but always asks the file system, and counts nothing as spent.
  bool Fits(const Folder& root, const Demand& demand);
  // Makes the next call of Allows ask the file system.
  void ForgetAllowance() { allowance_ = {}; }

  // Makes the open step refuse all further data.
  void CutStep() { is_cut_ = true; }
  [[nodiscard]] bool is_cut() const { return is_cut_; }
  // `is_written` tells whether the step's manifest reached the disk.
  void EndStep(bool is_written);

  // Returns whether the dump already says that recording has stopped for lack of room.
  [[nodiscard]] bool is_shortage_noted() const { return is_shortage_noted_; }
  void set_shortage_noted(bool is_shortage_noted) { is_shortage_noted_ = is_shortage_noted; }
  // Returns whether the dump says so and there is still too little room. Recording resumes only
  // with room for two steps, so that steps are not begun and cut one after another.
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
  // Returns the room that would be left after writing `needed`, or nothing if `needed` doesn't fit.
  std::optional<Space> RoomAfter(const Folder& root, Space needed);
  // Tells this daemon's other producers how much this one has yet to write, and returns how much
  // they have yet to write to the same device.
  std::int64_t SharePendingBytes(dev_t device, std::int64_t bytes);

  const std::optional<std::uint64_t> min_free_bytes_;
  std::int64_t block_bytes_ = 4096;
  dev_t device_ = 0;
  std::int64_t pending_bytes_ = 0;

  // These two date from the last time that the file system was asked.
  Space allowance_;
  Demand last_asked_;

  Space step_;       // The open step has demanded this much, apart from its journal.
  Space step_peak_;  // This is the most that the open step has needed in all.
  Space last_step_peak_;
  bool is_cut_ = false;
  bool is_shortage_noted_ = false;
  std::string shortage_;  // This clause says why the last demand was refused.
};

}  // namespace tensortap
