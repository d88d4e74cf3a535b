#include "tools/analysis/nan/job_search.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tools/analysis/dumps/coverage.h"
#include "tools/analysis/dumps/job_folders.h"

namespace tensortap::analysis {
namespace {

std::string Listed(std::vector<std::string> folders) {
  if (folders.size() == 1) return folders.front();
  const std::string last = std::move(folders.back());
  folders.pop_back();
  return absl::StrCat(absl::StrJoin(folders, ", "), " and ", last);
}

// Adds the result for one folder to the result for those before it.
void Merge(NanSearch part, const std::string& folder, NanSearch& whole) {
  whole.dumps += part.dumps;
  whole.records += part.records;
  whole.masks += part.masks;
  if (!part.gaps.empty()) {
    whole.lacks_only_last_update =
        part.lacks_only_last_update && (whole.gaps.empty() || whole.lacks_only_last_update);
  }
  for (const std::string& gap : part.gaps) {
    whole.gaps.push_back(folder.empty() ? gap : absl::StrCat("In ", folder, ": ", gap));
  }
  if (part.first && whole.first) {
    whole.notes.push_back(absl::StrCat(folder.empty() ? "The dump path itself" : folder,
                                       " has a NaN or Inf too, first in step ",
                                       part.first->place.step, " on rank ", part.first->place.rank,
                                       ", in ", part.first->place.name, "."));
    return;
  }
  AddEachOnce(part.notes, whole.notes);
  if (!part.first) return;
  whole.first = std::move(part.first);
  whole.later = std::move(part.later);
  whole.folder = folder;
}

}  // namespace

absl::StatusOr<JobSearch> JobSearch::Plan(const std::string& path, const Selection& selection) {
  JobSearch search;
  const std::vector<Stage> stages = FindStages(path);
  for (const Stage& stage : stages) {
    if (stage.MayHold(selection)) search.Add(path, stage, selection).IgnoreError();
  }
  absl::Status latest =
      stages.empty() ? search.Add(path, {}, selection) : FindStagesOrRun(path, selection).status();
  if (search.own_.empty()) return latest;
  return search;
}

absl::Status JobSearch::Add(const std::string& root, const Stage& stage,
                            const Selection& selection) {
  const std::filesystem::path home = stage.name;
  const JobFolders folders = JobFolders::Find(root / home);
  // A folder may hold nothing that is selected.
  const auto add = [&](const std::vector<std::string>& names, std::vector<Part>& parts) {
    for (const std::string& name : names) {
      absl::StatusOr<Run> run = Stage{home / name, stage.step}.FindIn(root, selection);
      if (run.ok()) parts.push_back({home / name, *std::move(run), stage});
    }
  };
  add(folders.earlier_attempts, own_);
  const absl::StatusOr<Run> latest = stage.FindIn(root, selection);
  if (latest.ok()) own_.push_back({stage.name, *latest, stage});
  add(folders.diverted, own_);
  add(folders.overlapping_jobs, overlapping_jobs_);
  for (const std::string& name : folders.same_name_jobs) same_name_jobs_.push_back(home / name);
  return latest.status();
}

std::uint64_t JobSearch::Bytes() const {
  std::uint64_t bytes = 0;
  for (const std::vector<Part>* parts : {&own_, &overlapping_jobs_}) {
    for (const Part& part : *parts) bytes += part.run.Bytes();
  }
  return bytes;
}

absl::StatusOr<NanSearch> JobSearch::Search(const OnBytes& on_bytes) const {
  NanSearch whole;
  std::vector<std::string> elsewhere;
  std::vector<std::pair<const Part*, NanSearch>> results;
  for (const Part& part : own_) {
    absl::StatusOr<NanSearch> result = SearchForNan(part.run, on_bytes);
    if (!result.ok() && own_.size() == 1) return result.status();
    // One unreadable folder must not hide a NaN in another.
    if (!result.ok()) {
      const std::string why(result.status().message());
      result.emplace().gaps.push_back(why);
    }
    results.emplace_back(&part, *std::move(result));
    if (part.folder != part.stage.name) elsewhere.push_back(part.folder);
  }
  // A stage's dump may hold many steps, so a stage that is listed later may have an earlier NaN.
  std::ranges::stable_sort(results, {}, [](const auto& each) {
    const auto& [part, result] = each;
    const bool has_step = !part->stage.name.empty() && result.first;
    return std::pair(part->stage.step, has_step ? result.first->place.step : 0);
  });
  for (auto& [part, result] : results) Merge(std::move(result), part->folder, whole);
  std::vector<std::string> notes;
  if (!elsewhere.empty()) {
    notes.push_back(absl::StrCat("The search included ", Listed(elsewhere),
                                 ", where this job's earlier attempts or diverted steps are."));
  }
  for (const auto& [folder, run, stage] : overlapping_jobs_) {
    const std::string whose = absl::StrCat(
        "Another job wrote to this dump path at the same time, and is in ", folder, ".");
    // The user may well mean that job, which is the newer one.
    const absl::StatusOr<NanSearch> other = SearchForNan(run, on_bytes);
    if (other.ok() && other->first) {
      whole.gaps.push_back(absl::StrCat(whose, " That job has a NaN or Inf. Run `tensortap nan ",
                                        run.path, "` to see it."));
      whole.lacks_only_last_update = false;
    } else {
      notes.push_back(whose + " This verdict is not about that job.");
    }
  }
  if (!whole.first && !same_name_jobs_.empty()) {
    notes.push_back(absl::StrCat("Not searched: ", Listed(same_name_jobs_),
                                 ", which an earlier launch with the same job name wrote."));
  }
  whole.notes.insert(whole.notes.begin(), notes.begin(), notes.end());
  return whole;
}

}  // namespace tensortap::analysis
