// Holds one producer's output to --max-bytes and --keep-steps.
//
// An ended step counts with its files' true size, and the open one with what has come in for it.
// Only --keep-steps deletes anything, and only folders that this producer made.
//
// Threading: one caller at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "common/config/output_limits.h"
#include "common/files/allowed_roots.h"
#include "common/files/folder.h"
#include "common/formats/manifest/manifest.h"
#include "daemon/checkpoint/checkpoint.pb.h"

namespace tensortap {

class OutputBudget {
 public:
  struct EndedStep {
    const Folder& root;
    const Folder& folder;
    std::int64_t number;
    std::int32_t rank;
    std::string kernel_time;  // It is empty except at level L2.
  };

  OutputBudget(OutputLimits limits, AllowedRoots allowed)
      : limits_(limits), allowed_(std::move(allowed)) {}

  // Returns whether the open step, whose journal has `journal_bytes`, may write `file_bytes` more
  // to its other files. After one refusal the step may write nothing more.
  bool Admit(std::uint64_t journal_bytes, std::uint64_t file_bytes = 0) {
    if (limits_.max_bytes == 0) return true;
    is_cut_ |= saved_.bytes() + step_file_bytes_ + journal_bytes + file_bytes > limits_.max_bytes;
    if (!is_cut_) step_file_bytes_ += file_bytes;
    return !is_cut_;
  }

  void CountRefusedRecord() { ++refused_records_; }
  [[nodiscard]] bool is_cut() const { return is_cut_; }
  // Returns the gap for the open step's manifest, if the step was cut.
  [[nodiscard]] std::optional<Gap> Missing() const;
  [[nodiscard]] std::string Notice() const;

  // Counts an ended step, and deletes the old steps that --keep-steps no longer keeps.
  void Add(const EndedStep& step, const std::function<void()>& keep_alive);
  // Call it at the end of every step, even of one that had no folder to add.
  void EndStep();

  // Call it after adding a flight recorder's step, which never went through Admit.
  void StopIfSpent() {
    if (limits_.max_bytes != 0 && limits_.keep_steps == 0 && saved_.bytes() >= limits_.max_bytes) {
      saved_.set_is_exhausted(true);
    }
  }

  // Returns how many bytes the flight recorder's steps may take. With --keep-steps that is the
  // whole limit, because earlier steps are deleted to make room.
  [[nodiscard]] std::uint64_t room() const;
  [[nodiscard]] std::uint64_t keep_steps() const { return limits_.keep_steps; }

  // Returns whether --max-bytes rules out all later steps.
  [[nodiscard]] bool is_exhausted() const { return saved_.is_exhausted(); }

  void Save(saved::Checkpoint& checkpoint) const { *checkpoint.mutable_budget() = saved_; }
  void Restore(const saved::Checkpoint& checkpoint) { saved_ = checkpoint.budget(); }

 private:
  void Delete(const saved::Budget::KeptStep& step, const std::function<void()>& keep_alive) const;

  const OutputLimits limits_;
  const AllowedRoots allowed_;
  saved::Budget saved_;

  // These three describe the open step.
  std::uint64_t step_file_bytes_ = 0;
  std::uint64_t refused_records_ = 0;
  bool is_cut_ = false;
};

}  // namespace tensortap
