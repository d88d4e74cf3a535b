#include "daemon/step/step_ledger.h"

#include <cstddef>
#include <string>
#include <utility>

#include "daemon/step/selection_report.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxUnwrittenSteps = 1000;

}  // namespace

void StepLedger::Open(std::int64_t step) {
  has_opened_a_step_ = true;
  number_ = step;
  rank_ = run_.identity.rank;
  calls_before_ = run_.tally.calls;
  dropped_before_ = dropped_;
  run_.notices.set_problem("");
}

Manifest StepLedger::MakeManifest(std::string_view cut_short) const {
  const OutputBudget& budget = storage_.budget();
  const DiskReserve& reserve = storage_.reserve();
  Manifest manifest;
  manifest.job = run_.trainer.job();
  manifest.rank = rank_ == kNoRank ? std::nullopt : std::optional(rank_);
  manifest.world_size = rank_ == kNoRank ? 1 : run_.identity.world_size;
  manifest.step = number_;
  manifest.filters = FiltersAsJson(config_.config(), budget.keep_steps());
  manifest.unwritten_steps = unwritten_steps_;
  if (!cut_short.empty()) {
    manifest.missing.push_back({.reason = kGapCutShort, .detail = std::string(cut_short)});
  }
  if (dropped_in_step() != 0) {
    manifest.missing.push_back({.reason = kGapDroppedRecords,
                                .detail = "The trainer dropped records while its ring was full.",
                                .count = dropped_in_step()});
  }
  if (std::optional<Gap> gap = budget.Missing()) manifest.missing.push_back(*std::move(gap));
  if (reserve.is_cut()) manifest.missing.push_back(reserve.gap());
  return manifest;
}

void StepLedger::CountEndedStep(v1::StepSummary summary, const Folder* folder,
                                const absl::Status& written,
                                const std::function<void()>& keep_alive) {
  if (!written.ok()) NoteUnwritten(number_);
  const Folder& root = config_.root()->folder();
  summary.set_step(number_);
  board_.AddToHistory(summary);
  board_.CountWrittenStep(summary.complete(), root.path());
  if (folder != nullptr) {
    const bool has_kernels = config_.gate().level == Level::kKernels;
    storage_.budget().Add({.root = root,
                           .folder = *folder,
                           .number = number_,
                           .rank = rank_,
                           .kernel_time = has_kernels ? run_.start_time : ""},
                          keep_alive);
  }
  storage_.budget().EndStep();
  storage_.reserve().EndStep(written.ok());
}

std::optional<std::int64_t> StepLedger::NoteFolder(const Folder& root, std::int32_t rank,
                                                   std::int64_t step) {
  const std::uint64_t inode = root.Inode();
  std::optional<std::int64_t> previous;
  if (last_folder_.root() == root.path() && last_folder_.root_inode() == inode &&
      last_folder_.rank() == rank) {
    previous = last_folder_.step();
  }
  folder_before_last_ = last_folder_;
  last_folder_.set_root(root.path());
  last_folder_.set_root_inode(inode);
  last_folder_.set_rank(rank);
  last_folder_.set_step(step);
  return previous;
}

void StepLedger::NoteUnwritten(std::int64_t step) {
  if (unwritten_steps_.size() < kMaxUnwrittenSteps) unwritten_steps_.push_back(step);
}

bool StepLedger::SkipForLackOfRoom(std::int64_t step) {
  if (skipped_step_ == step) return true;
  skipped_step_.reset();
  // The flight recorder holds its steps in memory, so it needs no room yet.
  if (config_.is_flight() || !storage_.reserve().IsStillShort(config_.root()->folder())) {
    return false;
  }
  skipped_step_ = step;
  NoteUnwritten(step);
  return true;
}

void StepLedger::Save(saved::Checkpoint& checkpoint) const {
  if (has_opened_a_step_) {
    saved::Step& last = *checkpoint.mutable_last_step();
    last.set_number(number_);
    last.set_rank(rank_);
    last.set_diversion(config_.root() == nullptr ? 0 : config_.root()->diversion());
  }
  if (skipped_step_) checkpoint.set_skipped_step(*skipped_step_);
  checkpoint.set_dropped_records(dropped_);
  checkpoint.mutable_unwritten_steps()->Assign(unwritten_steps_.begin(), unwritten_steps_.end());
  *checkpoint.mutable_last_folder() = last_folder_;
}

void StepLedger::Restore(const saved::Checkpoint& checkpoint) {
  has_opened_a_step_ = checkpoint.has_last_step();
  if (checkpoint.has_skipped_step()) skipped_step_ = checkpoint.skipped_step();
  dropped_ = checkpoint.dropped_records();
  unwritten_steps_.assign(checkpoint.unwritten_steps().begin(), checkpoint.unwritten_steps().end());
  last_folder_ = checkpoint.last_folder();

  DumpRoot* const root = config_.RestoredRoot(checkpoint);
  if (root == nullptr || !has_opened_a_step_) return;
  number_ = checkpoint.last_step().number();
  rank_ = checkpoint.last_step().rank();
  root->ResumeDiversion(rank_, checkpoint.last_step().diversion());
}

}  // namespace tensortap
