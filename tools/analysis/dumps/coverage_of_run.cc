// Finds which steps and ranks a run lacks.
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <set>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/formats/manifest/stored_manifest.h"
#include "proto/abi/last_start.h"
#include "tools/analysis/dumps/coverage.h"
#include "tools/analysis/dumps/number_ranges.h"

namespace tensortap::analysis {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxNoteBytes = 1000;

// Holds what a manifest says about the other folders of its run.
struct ManifestFacts {
  std::optional<std::int64_t> previous_step;
  bool drops_old_steps = false;  // True if the run used --keep-steps.
  bool is_flight = false;
};

// Groups the steps that lack the same ranks, so that each group takes one sentence.
using StepsByRanks = std::map<std::string, NumberRanges>;

class RunCoverageReader {
 public:
  RunCoverageReader(const Run& run, const Run* other)
      : run_(run),
        other_(other),
        asks_all_steps_(!run.names_step && !run.selection.step &&
                        (other == nullptr || !other->names_step)),
        asks_all_ranks_(!run.names_rank && !run.selection.rank &&
                        (other == nullptr || !other->names_rank)) {
    for (const Source& source : run.sources) Read(source);
  }

  Coverage Take() && {
    if (asks_all_steps_) {
      AddStopNotes();
      AddLostSteps();
      AddExcludedSteps();
    }
    if (asks_all_ranks_) AddAbsentRanks();
    return std::move(coverage_);
  }

 private:
  void Read(const Source& source) {
    ManifestFacts& folder = folders_[source.rank][source.step];
    steps_.Add(source.step);
    const absl::StatusOr<StoredManifest> manifest = ReadManifestBeside(source.file);
    // msprobe's dumps, and those of the first release, don't say what else their runs had.
    if (!manifest.ok() || !manifest->world_size) return;
    const StoredManifest::Filters& filters = manifest->filters;
    folder = {.previous_step = manifest->previous_step,
              .drops_old_steps = filters.keep_steps != 0,
              .is_flight = manifest->is_flight};
    is_flight_ |= folder.is_flight;
    drops_old_steps_ |= folder.drops_old_steps;
    filters_steps_ |= !filters.steps.empty();

    const std::int64_t last_rank = *manifest->world_size - 1;
    if (source.rank > last_rank) has_chosen_ranks_ = true;
    if (filters.ranks.empty()) fewest_ranks_ = std::max<std::int64_t>(fewest_ranks_, last_rank + 1);
    filters_ranks_ |= !filters.ranks.empty();
    NumberRanges& selected = selected_ranks_[source.step];
    if (filters.ranks.empty()) selected.Add(0, last_rank);
    std::int64_t next = filters.ranks.empty() ? last_rank + 1 : 0;
    for (const auto& [first, last] : filters.ranks) {
      unselected_ranks_.Add(next, std::min(first - 1, last_rank));
      selected.Add(first, std::min(last, last_rank));
      next = std::min(last, last_rank) + 1;
    }
    unselected_ranks_.Add(next, last_rank);
  }

  void AddStopNotes() {
    const std::string wanted =
        run_.selection.rank ? absl::StrCat("rank", *run_.selection.rank, ".") : std::string("rank");
    std::set<fs::path> notes;
    std::error_code error;
    for (fs::directory_iterator entry(fs::path(run_.path) / kStopNoteFolder, error), end;
         !error && entry != end; entry.increment(error)) {
      if (entry->path().filename().native().starts_with(wanted)) notes.insert(entry->path());
    }
    for (const fs::path& path : notes) {
      // A full disk may have left the note empty.
      std::string text(kMaxNoteBytes, '\0');
      if (fs::is_regular_file(path, error)) std::ifstream(path).getline(text.data(), kMaxNoteBytes);
      text.resize(text.find('\0'));
      coverage_.gaps.push_back(absl::StrCat("Recording stopped while the job ran on, according to ",
                                            path.native(), ".", text.empty() ? "" : " ", text));
    }
  }

  [[nodiscard]] bool OtherHas(std::int64_t step) const {
    return other_ != nullptr && !other_->RanksOf(step).empty();
  }

  void AddLostSteps() {
    std::map<std::int64_t, NumberRanges> ranks_by_step;
    for (const auto& [rank, steps] : folders_) {
      for (const auto& [step, folder] : steps) {
        const std::optional<std::int64_t> previous = folder.previous_step;
        if (!previous || steps.contains(*previous)) continue;
        if (folder.drops_old_steps && step == steps.begin()->first) continue;
        if (steps_.Contains(*previous) || !OtherHas(*previous)) ranks_by_step[*previous].Add(rank);
      }
    }
    has_lost_steps_ = !ranks_by_step.empty();
    StepsByRanks lost;
    for (const auto& [step, ranks] : ranks_by_step) lost[ranks.Name("rank")].Add(step);
    for (const auto& [ranks, steps] : lost) {
      coverage_.gaps.push_back(absl::StrCat(
          "\"", run_.path, "\" has lost ", steps.Name("step"), " of ", ranks,
          ", which a later manifest says was recorded. Put back the folders that were removed, or "
          "choose a step with --step."));
    }
  }

  void AddExcludedSteps() {
    std::string_view cause;
    if (is_flight_) {
      cause = "which the flight recorder did not write";
    } else if (drops_old_steps_) {
      cause = "which --keep-steps deleted or `step` does not select";
    } else if (filters_steps_) {
      cause = "which `step` does not select";
    } else if (!has_lost_steps_ && run_.sources.back().step >= std::ssize(run_.Steps())) {
      cause = "because the dump has no others";
    }
    if (cause.empty()) return;
    coverage_.exclusions.push_back(
        absl::StrCat("the steps other than ", steps_.Name("step"), ", ", cause, "."));
  }

  // Returns whether a rank's lack of `step` is either normal or reported elsewhere.
  static bool IsAccountedFor(const std::map<std::int64_t, ManifestFacts>& steps,
                             std::int64_t step) {
    // A later manifest's previous_step shows whether the step was lost or never started.
    if (steps.upper_bound(step) != steps.end()) return true;
    // Each rank's flight recorder writes the steps that it has reached.
    return steps.rbegin()->second.is_flight;
  }

  // A script's rank_id may be any number, such as a GPU's, so only the count of ranks is known.
  void ExpectOnlyRecordedRanks() {
    NumberRanges recorded;
    for (const auto& [rank, steps] : folders_) recorded.Add(rank);
    for (auto& [step, ranks] : selected_ranks_) ranks = recorded;
    unselected_ranks_ = {};
    if (filters_ranks_) {
      coverage_.exclusions.push_back(absl::StrCat("the ranks other than ", recorded.Name("rank"),
                                                  ", which `rank` does not select."));
    } else if (std::ssize(folders_) < fewest_ranks_) {
      coverage_.gaps.push_back(absl::StrCat(
          "\"", run_.path, "\" has only ", recorded.Name("rank"), " of a job of ", fewest_ranks_,
          " ranks. Copy every node's folders into one dump path, or choose a rank with --rank."));
    }
  }

  void AddAbsentRanks() {
    // A process is diverted on its own, while the other ranks go on writing where they were.
    std::error_code error;
    const fs::path first_file = fs::absolute(run_.sources.front().file, error).lexically_normal();
    if (first_file.parent_path().parent_path().parent_path().parent_path().filename() == "diverted")
      return;
    if (has_chosen_ranks_) ExpectOnlyRecordedRanks();
    StepsByRanks absent;
    for (auto& [step, ranks] : selected_ranks_) {
      for (const auto& [rank, steps] : folders_) {
        if (steps.contains(step) || IsAccountedFor(steps, step)) ranks.Remove(rank);
      }
      if (!ranks.empty()) absent[ranks.Name("rank")].Add(step);
    }
    for (const auto& [ranks, steps] : absent) {
      coverage_.gaps.push_back(absl::StrCat(
          "\"", run_.path, "\" lacks ", ranks, " of the job in ", steps.Name("step"),
          ". Copy every node's folders into one dump path, or choose a rank with --rank."));
    }
    if (!unselected_ranks_.empty()) {
      coverage_.exclusions.push_back(
          absl::StrCat(unselected_ranks_.Name("rank"), ", which `rank` does not select."));
    }
  }

  const Run& run_;
  const Run* other_;
  const bool asks_all_steps_;
  const bool asks_all_ranks_;

  // The keys are the rank and then the step.
  std::map<std::int64_t, std::map<std::int64_t, ManifestFacts>> folders_;
  NumberRanges steps_;
  std::map<std::int64_t, NumberRanges> selected_ranks_;  // The key is the step.
  NumberRanges unselected_ranks_;
  std::int64_t fewest_ranks_ = 0;
  bool has_chosen_ranks_ = false;  // True if a rank is beyond its process group's size.
  bool filters_ranks_ = false;
  bool is_flight_ = false;
  bool drops_old_steps_ = false;
  bool filters_steps_ = false;
  bool has_lost_steps_ = false;
  Coverage coverage_;
};

}  // namespace

Coverage CoverageOf(const Run& run, const Run* other) {
  return run.sources.empty() ? Coverage() : RunCoverageReader(run, other).Take();
}

}  // namespace tensortap::analysis
