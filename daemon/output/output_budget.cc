#include "daemon/output/output_budget.h"

#include <algorithm>
#include <limits>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "daemon/output/dump_root.h"
#include "daemon/output/earlier_run.h"

namespace tensortap {
namespace {

using KeptStep = saved::Budget::KeptStep;

// Opens rank_<R>/<time>, which has msprobe's files for each step at level L2.
absl::StatusOr<Folder> OpenKernelRun(const Folder& root, const KeptStep& step) {
  if (!IsTimeFolderName(step.kernel_time())) return absl::NotFoundError("it has no kernels");
  const absl::StatusOr<Folder> rank =
      root.OpenFolder(absl::StrCat("rank_", std::max(step.rank(), 0)));
  return rank.ok() ? rank->OpenFolder(step.kernel_time()) : rank.status();
}

std::string KernelStepName(const KeptStep& step) { return absl::StrCat("step_", step.number()); }

}  // namespace

std::optional<Gap> OutputBudget::Missing() const {
  if (!is_cut_) return std::nullopt;
  return Gap{
      .reason = kGapOverBudget,
      .detail = absl::StrCat("The rest of the step would have taken this process's dump past "
                             "--max-bytes, which is ",
                             limits_.max_bytes, ".",
                             limits_.keep_steps == 0 ? " No later step is recorded." : ""),
      .count = refused_records_};
}

std::string OutputBudget::Notice() const {
  return absl::StrCat(
      "This process's dump has reached --max-bytes, which is ", limits_.max_bytes,
      limits_.keep_steps == 0
          ? ", so nothing more is recorded. Raise --max-bytes, or add --keep-steps so that old "
            "steps are deleted."
          : ", so steps are cut short. Raise --max-bytes to at least twice the size of one step.");
}

void OutputBudget::Add(const EndedStep& step, const std::function<void()>& keep_alive) {
  if (limits_.max_bytes == 0 && limits_.keep_steps == 0) return;
  KeptStep kept;
  kept.set_root(step.root.path());
  kept.set_number(step.number);
  kept.set_rank(step.rank);
  kept.set_inode(step.folder.Inode());
  kept.set_kernel_time(step.kernel_time);
  if (limits_.max_bytes != 0) {
    absl::StatusOr<Folder> kernels = OpenKernelRun(step.root, kept);
    if (kernels.ok()) kernels = kernels->OpenFolder(KernelStepName(kept));
    kept.set_bytes(step.folder.TotalBytes() + (kernels.ok() ? kernels->TotalBytes() : 0));
    saved_.set_bytes(saved_.bytes() + kept.bytes());
  }
  if (limits_.keep_steps == 0) return;
  *saved_.add_steps() = kept;
  // Old steps are also deleted to make room for the next one, which would otherwise be cut. Its
  // journal may be up to twice the size of its files, depending on how often it is committed.
  const std::uint64_t next_bytes =
      2 * std::ranges::max(saved_.steps(), {}, &KeptStep::bytes).bytes();
  while (std::cmp_greater(saved_.steps_size(), limits_.keep_steps) ||
         (saved_.steps_size() > 1 && saved_.bytes() + next_bytes > limits_.max_bytes)) {
    const KeptStep& oldest = saved_.steps(0);
    // A step number that is used again, after its folder was cleared away, may get the same inode.
    const auto same_place = [&](const KeptStep& later) {
      return &later != &oldest && later.number() == oldest.number() &&
             later.rank() == oldest.rank() && later.root() == oldest.root();
    };
    if (std::ranges::none_of(saved_.steps(), same_place)) Delete(oldest, keep_alive);
    saved_.set_bytes(saved_.bytes() - std::min(saved_.bytes(), oldest.bytes()));
    saved_.mutable_steps()->DeleteSubrange(0, 1);
  }
}

std::uint64_t OutputBudget::room() const {
  if (limits_.max_bytes == 0) return std::numeric_limits<std::uint64_t>::max();
  if (is_exhausted()) return 0;
  return limits_.max_bytes -
         (limits_.keep_steps != 0 ? 0 : std::min(saved_.bytes(), limits_.max_bytes));
}

void OutputBudget::EndStep() {
  if (is_cut_ && limits_.keep_steps == 0) saved_.set_is_exhausted(true);
  step_file_bytes_ = refused_records_ = 0;
  is_cut_ = false;
}

void OutputBudget::Delete(const KeptStep& step, const std::function<void()>& keep_alive) const {
  const absl::StatusOr<Folder> root = Folder::OpenExisting(step.root(), allowed_);
  if (!root.ok()) return;
  if (const absl::StatusOr<Folder> kernels = OpenKernelRun(*root, step); kernels.ok()) {
    kernels->RemoveTree(KernelStepName(step), keep_alive);
  }
  RemoveRankFolder(*root, step.number(), step.rank(), step.inode(), keep_alive);
}

}  // namespace tensortap
