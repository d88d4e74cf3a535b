#include "daemon/output/run_retirement.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/formats/runs/run_folder.h"

namespace tensortap {
namespace {

constexpr char kRetiredFolder[] = ".retired";

// A launcher may restart the job, and `nan` then needs the record to know this run for an attempt.
bool KeepLaunch(const Folder& dump, const std::string& rank_name, const runs::Member& member) {
  if (member.launch().agent().empty() && member.launch().slurm_job().empty()) return true;
  std::vector<std::string> names = dump.List().value_or(std::vector<std::string>());
  std::ranges::sort(names);
  for (const std::string& name : names) {
    if (!name.starts_with("step")) continue;
    absl::StatusOr<Folder> folder = dump.OpenFolder(name);
    if (folder.ok()) folder = folder->OpenFolder(rank_name);
    if (folder.ok()) return WriteLaunchFile(*folder, member).ok();
  }
  return false;
}

bool AreAllDone(const RunFolder& run, std::int32_t world_size,
                const std::function<bool(std::int32_t)>& is_recorded) {
  const absl::StatusOr<std::vector<RunFolder::Rank>> ranks = run.ListRanks();
  if (!ranks.ok()) return false;
  for (std::int32_t rank = 0; rank < world_size; ++rank) {
    if (is_recorded(rank) &&
        !std::ranges::binary_search(*ranks, absl::StrCat("rank", rank), {}, &RunFolder::Rank::name))
      return false;
  }
  return std::ranges::all_of(*ranks, &RunFolder::Rank::is_done);
}

}  // namespace

void LeaveAndRetire(const Folder& dump, std::unique_ptr<RunMembership> membership,
                    const std::function<bool(std::int32_t rank)>& is_recorded) {
  const RunFolder& run = membership->run();
  const absl::StatusOr<Folder> runs = dump.OpenFolder(kRunsFolder);
  const absl::StatusOr<runs::Member> member = run.ReadMember(membership->rank_name());
  if (!runs.ok() || !member.ok()) return;
  if (KeepLaunch(dump, membership->rank_name(), *member) &&
      run.MarkDone(membership->rank_name()).ok() &&
      AreAllDone(run, member->world_size(), is_recorded) && run.MarkRetiring().ok())
    runs->Move(absl::StrCat(run.number()), *runs, kRetiredFolder).IgnoreError();
  // NFS can't delete a file that is open. So every member tidies up after closing its own.
  membership.reset();
  if (!runs->Has(kRetiredFolder)) return;
  runs->RemoveTree(kRetiredFolder, [] {});
  dump.RemoveEmptyFolder(kRunsFolder);
}

}  // namespace tensortap
