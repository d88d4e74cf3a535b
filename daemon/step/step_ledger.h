// Keeps account of a trainer's steps, of whatever kind: which one is the current one, which were
// left out, and what the current one has lost.
//
// Threading: one caller at a time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "common/files/folder.h"
#include "common/formats/manifest/manifest.h"
#include "daemon/checkpoint/checkpoint.pb.h"
#include "daemon/output/storage.h"
#include "daemon/step/active_config.h"
#include "daemon/step/run_state.h"
#include "daemon/step/status_board.h"
#include "proto/rpc/status.pb.h"

namespace tensortap {

class StepLedger {
 public:
  // The arguments must outlive this object.
  StepLedger(RunState& run, const ActiveConfig& config, Storage& storage, StatusBoard& board)
      : run_(run), config_(config), storage_(storage), board_(board) {}

  // Makes `step` the current step. It stays so after its end, until the next one is opened.
  void Open(std::int64_t step);
  [[nodiscard]] bool has_opened_a_step() const { return has_opened_a_step_; }
  [[nodiscard]] std::int64_t number() const { return number_; }
  [[nodiscard]] std::int32_t rank() const { return rank_; }
  [[nodiscard]] std::uint64_t calls_in_step() const { return run_.tally.calls - calls_before_; }

  // `total` counts the records that the trainer has dropped since it attached.
  void NoteDropped(std::uint64_t total) { dropped_ = std::max(dropped_, total); }
  [[nodiscard]] std::uint64_t dropped_in_step() const { return dropped_ - dropped_before_; }

  // Returns the part of the current step's manifest that is the same for every kind of step.
  // `cut_short` says why the step ends early, or is empty.
  [[nodiscard]] Manifest MakeManifest(std::string_view cut_short) const;

  // Adds the current step, which has ended, to the status and to the output's limits. `folder` is
  // null if the step never got one.
  void CountEndedStep(v1::StepSummary summary, const Folder* folder, const absl::Status& written,
                      const std::function<void()>& keep_alive);
  // Later manifests will list the step as one that has no files.
  void NoteUnwritten(std::int64_t step);

  // Returns whether the step must be left out, because the disk is still nearly full. The answer
  // holds until ForgetSkippedStep, or a second start() could record the rest of the step and call
  // that complete.
  bool SkipForLackOfRoom(std::int64_t step);
  void ForgetSkippedStep() { skipped_step_.reset(); }

  // Call it once `root` has the folder of `step`. It returns the step of the previous folder, for
  // the manifest. By this chain a reader tells a lost folder from a step that had no start(). The
  // chain starts afresh under another rank or root, as when a script moves its dump between steps.
  std::optional<std::int64_t> NoteFolder(const Folder& root, std::int32_t rank, std::int64_t step);
  // Undoes the last NoteFolder, whose folder has been deleted.
  void ForgetFolder() { last_folder_ = folder_before_last_; }

  void Save(saved::Checkpoint& checkpoint) const;
  void Restore(const saved::Checkpoint& checkpoint);

 private:
  RunState& run_;
  const ActiveConfig& config_;
  Storage& storage_;
  StatusBoard& board_;

  bool has_opened_a_step_ = false;
  std::int64_t number_ = 0;
  std::int32_t rank_ = kNoRank;
  std::uint64_t calls_before_ = 0;
  std::uint64_t dropped_ = 0;
  std::uint64_t dropped_before_ = 0;
  std::vector<std::int64_t> unwritten_steps_;
  std::optional<std::int64_t> skipped_step_;
  saved::LastFolder last_folder_;
  saved::LastFolder folder_before_last_;
};

}  // namespace tensortap
