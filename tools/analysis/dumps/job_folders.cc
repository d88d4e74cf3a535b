#include "tools/analysis/dumps/job_folders.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ranges>
#include <set>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/text_file.h"
#include "common/formats/json/json_document.h"
#include "common/formats/runs/run_folder.h"
#include "common/formats/runs/run_matching.h"

namespace tensortap::analysis {
namespace {

// Every member of one run is compared with every member of another, so at most this many are read.
constexpr std::size_t kMaxMembers = 256;
constexpr std::size_t kMaxManifestBytes = 16 << 20;
constexpr std::string_view kRestartMark = "-restart";

using Members = std::vector<runs::Member>;

struct StoredRun {
  Members members;
  // Each is N for diverted/N, or 0 for the folder that contains diverted/.
  std::vector<std::uint32_t> places;
};

std::vector<std::uint32_t> NumbersIn(const Folder& parent, const std::string& series) {
  return ListNumbers(parent, series).value_or(std::vector<std::uint32_t>());
}

std::vector<Folder> FoldersNamed(const Folder& parent, std::string_view prefix, std::size_t limit) {
  std::vector<std::string> names = parent.List().value_or(std::vector<std::string>());
  std::ranges::sort(names);
  std::vector<Folder> folders;
  for (const std::string& name : names) {
    if (!name.starts_with(prefix) || folders.size() == limit) continue;
    if (absl::StatusOr<Folder> folder = parent.OpenFolder(name); folder.ok()) {
      folders.push_back(*std::move(folder));
    }
  }
  return folders;
}

// Format 1 appends "-restart<N>" to the job's name for Slurm's count of restarts, and for
// torchrun's.
std::optional<runs::Member> MemberFromManifest(const Folder& rank) {
  const absl::StatusOr<std::string> text =
      ReadSmallFile(rank.path() + "/manifest.json", kMaxManifestBytes);
  const absl::StatusOr<JsonValue> manifest = text.ok() ? ParseJson(*text) : text.status();
  if (!manifest.ok()) return std::nullopt;
  const auto job = std::ranges::find(manifest->items, "job", &JsonValue::key);
  const bool is_named = job != manifest->items.end() && job->kind == JsonValue::Kind::kString;
  std::string name = is_named ? job->text : "";
  runs::Member member;
  while (true) {
    const std::size_t at = name.rfind(kRestartMark);
    std::uint32_t count = 0;
    if (at == std::string::npos ||
        !absl::SimpleAtoi(name.substr(at + kRestartMark.size()), &count)) {
      break;
    }
    member.mutable_launch()->set_restarts(member.launch().restarts() + count);
    name.resize(at);
  }
  member.set_job(name);
  return member;
}

// Reads the members of a folder that has no records of its runs, as in format 1 or once its run
// has been retired. One step is enough
// to name the job.
Members MembersFromManifests(const Folder& folder) {
  Members members;
  for (const Folder& step : FoldersNamed(folder, "step", kMaxMembers)) {
    for (const Folder& rank : FoldersNamed(step, "rank", kMaxMembers)) {
      if (const absl::StatusOr<runs::Member> kept = ReadLaunchFile(rank);
          kept.ok() && kept->id() != 0) {
        members.push_back(*kept);
      } else if (std::optional<runs::Member> member = MemberFromManifest(rank)) {
        members.push_back(*std::move(member));
      }
    }
    if (!members.empty()) break;
  }
  return members;
}

StoredRun ReadRun(const RunFolder& folder) {
  StoredRun run{.members = {}, .places = {folder.record().diversion()}};
  for (const RunFolder::Rank& rank : folder.ListRanks().value_or(std::vector<RunFolder::Rank>())) {
    if (run.members.size() == kMaxMembers) break;
    // A record that a power cut has emptied has no id.
    if (absl::StatusOr<runs::Member> member = folder.ReadMember(rank.name);
        member.ok() && member->id() != 0) {
      run.members.push_back(*std::move(member));
    }
  }
  for (std::uint32_t count = 1;; ++count) {
    const absl::StatusOr<runs::Repeat> repeat = folder.ReadRepeat(count);
    if (!repeat.ok()) return run;
    if (repeat->diversion() != 0) run.places.push_back(repeat->diversion());
  }
}

// Returns the runs of a dump path, or of a folder in earlier_runs/. The first run is the one whose
// steps lie directly in that folder.
std::vector<StoredRun> ReadRuns(const Folder& dump) {
  std::vector<StoredRun> stored = {{.members = {}, .places = {0}}};
  for (const std::uint32_t number : NumbersIn(dump, kRunsFolder)) {
    const absl::StatusOr<RunFolder> folder = RunFolder::Open(dump, number);
    if (!folder.ok()) continue;
    const bool is_main = folder->record().diversion() == 0;
    (is_main ? stored.front() : stored.emplace_back()) = ReadRun(*folder);
  }
  if (stored.front().members.empty()) stored.front().members = MembersFromManifests(dump);

  const std::vector<std::uint32_t> diversions = NumbersIn(dump, kDivertedFolder);
  std::set<std::uint32_t> unclaimed(diversions.begin(), diversions.end());
  for (StoredRun& run : stored) {
    std::erase_if(run.places,
                  [&](std::uint32_t place) { return place != 0 && unclaimed.erase(place) == 0; });
  }
  for (const std::uint32_t place : unclaimed) {
    const absl::StatusOr<Folder> folder = OpenNumbered(dump, kDivertedFolder, place);
    if (folder.ok())
      stored.push_back({.members = MembersFromManifests(*folder), .places = {place}});
  }
  return stored;
}

bool AnyPair(const Members& first, const Members& second, const auto& relation) {
  return std::ranges::any_of(first, [&](const runs::Member& one) {
    return std::ranges::any_of(second,
                               [&](const runs::Member& other) { return relation(one, other); });
  });
}

// Where nothing is known of a run, it counts as the job's, so that it is searched.
bool MayBeOneJob(const Members& first, const Members& second) {
  return first.empty() || second.empty() || AnyPair(first, second, MayShareJob);
}

bool HaveOneName(const runs::Member& first, const runs::Member& second) {
  return !first.job().empty() && first.job() == second.job();
}

void AppendPlaces(const StoredRun& run, const std::string& base,
                  std::vector<std::string>& folders) {
  for (const std::uint32_t place : run.places) {
    const std::string folder =
        place == 0 ? base
                   : absl::StrCat(base, base.empty() ? "" : "/", kDivertedFolder, "/", place);
    if (!folder.empty()) folders.push_back(folder);
  }
}

// Goes back through earlier_runs/, from the newest to the oldest.
class AttemptFinder {
 public:
  AttemptFinder(Members latest, JobFolders& folders)
      : attempts_({std::move(latest)}), folders_(folders) {}

  void Visit(const Folder& earlier, const std::string& name) {
    const std::vector<StoredRun> stored = ReadRuns(earlier);
    const bool is_main_ours = IsEarlierAttempt(stored.front().members);
    JobFolders found;
    std::vector<Members> attempts;
    for (const StoredRun& run : stored) {
      const bool is_ours = (is_main_ours && MayBeOneJob(stored.front().members, run.members)) ||
                           IsEarlierAttempt(run.members);
      AppendPlaces(run, name, is_ours ? found.earlier_attempts : found.earlier_jobs);
      if (is_ours) {
        attempts.push_back(run.members);
      } else if (AnyPair(attempts_.front(), run.members, HaveOneName)) {
        AppendPlaces(run, name, found.same_name_jobs);
      }
    }
    is_unbroken_ = is_unbroken_ && !attempts.empty();
    attempts_.insert(attempts_.end(), attempts.rbegin(), attempts.rend());
    for (const auto list :
         {&JobFolders::earlier_attempts, &JobFolders::earlier_jobs, &JobFolders::same_name_jobs}) {
      (folders_.*list).insert((folders_.*list).begin(), (found.*list).begin(), (found.*list).end());
    }
  }

 private:
  [[nodiscard]] bool IsEarlierAttempt(const Members& members) const {
    return std::ranges::any_of(attempts_, [&](const Members& attempt) {
      const bool is_next = is_unbroken_ && &attempt == &attempts_.back();
      return AnyPair(attempt, members, [&](const runs::Member& later, const runs::Member& earlier) {
        return IsLaterAttempt(later, earlier, is_next);
      });
    });
  }

  std::vector<Members> attempts_;  // The newest attempt comes first.
  bool is_unbroken_ = true;        // True while each folder so far has held an attempt.
  JobFolders& folders_;
};

}  // namespace

JobFolders JobFolders::Find(const std::string& path) {
  JobFolders folders;
  const absl::StatusOr<Folder> dump = Folder::OpenExisting(path);
  if (!dump.ok() || (!dump->Has(kEarlierRunsFolder) && !dump->Has(kDivertedFolder))) return folders;
  const std::vector<StoredRun> stored = ReadRuns(*dump);
  for (const StoredRun& run : stored) {
    const bool is_ours = MayBeOneJob(stored.front().members, run.members);
    AppendPlaces(run, "", is_ours ? folders.diverted : folders.overlapping_jobs);
  }
  AttemptFinder finder(stored.front().members, folders);
  const std::vector<std::uint32_t> numbers = NumbersIn(*dump, kEarlierRunsFolder);
  for (const std::uint32_t number : std::views::reverse(numbers)) {
    const absl::StatusOr<Folder> earlier = OpenNumbered(*dump, kEarlierRunsFolder, number);
    if (earlier.ok()) finder.Visit(*earlier, absl::StrCat(kEarlierRunsFolder, "/", number));
  }
  return folders;
}

bool JobFolders::IsOfAnotherJob(const std::string& relative) const {
  const auto deepest = [&relative](const std::vector<std::string>& folders) {
    std::size_t length = 0;
    for (const std::string& folder : folders) {
      if (relative.starts_with(folder + "/")) length = std::max(length, folder.size());
    }
    return length;
  };
  // One job's folder may lie in the diverted/ of another's.
  return std::max(deepest(overlapping_jobs), deepest(earlier_jobs)) > deepest(earlier_attempts);
}

}  // namespace tensortap::analysis
