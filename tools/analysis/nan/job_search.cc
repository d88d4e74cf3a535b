#include "tools/analysis/nan/job_search.h"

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

absl::StatusOr<JobSearch> JobSearch::Plan(const std::string& path, const FindRun& find) {
  JobFolders folders = JobFolders::Find(path);
  JobSearch search;
  // A folder may hold nothing that is selected.
  const auto add = [&](const std::vector<std::string>& names, std::vector<Part>& parts) {
    for (const std::string& name : names) {
      absl::StatusOr<Run> run = find(std::filesystem::path(path) / name);
      if (run.ok()) parts.push_back({name, *std::move(run)});
    }
  };
  add(folders.earlier_attempts, search.own_);
  const absl::StatusOr<Run> latest = find(path);
  if (latest.ok()) search.own_.push_back({"", *latest});
  add(folders.diverted, search.own_);
  if (search.own_.empty()) return latest.status();
  add(folders.overlapping_jobs, search.overlapping_jobs_);
  search.same_name_jobs_ = std::move(folders.same_name_jobs);
  return search;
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
  for (const auto& [folder, run] : own_) {
    absl::StatusOr<NanSearch> part = SearchForNan(run, on_bytes);
    if (!part.ok() && own_.size() == 1) return part.status();
    // One unreadable folder must not hide a NaN in another.
    if (!part.ok()) {
      const std::string why(part.status().message());
      part.emplace().gaps.push_back(why);
    }
    Merge(*std::move(part), folder, whole);
    if (!folder.empty()) elsewhere.push_back(folder);
  }
  std::vector<std::string> notes;
  if (!elsewhere.empty()) {
    notes.push_back(absl::StrCat("The search included ", Listed(elsewhere),
                                 ", where this job's earlier attempts or diverted steps are."));
  }
  for (const auto& [folder, run] : overlapping_jobs_) {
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
