#include "tools/analysis/dumps/stages.h"

#include <algorithm>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <tuple>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace tensortap::analysis {
namespace {

namespace fs = std::filesystem;

// This allows for a folder for the step and one for the stage.
constexpr int kMaxDepth = 1;

std::optional<std::int64_t> StepOfFolder(const fs::path& folder) {
  const std::string name = folder.filename();
  std::string_view digits = name;
  std::int32_t step = 0;
  if (absl::ConsumePrefix(&digits, "step_") && absl::SimpleAtoi(digits, &step) && step >= 0)
    return step;
  return std::nullopt;
}

// A step generates, then scores, and then updates. A copy of a dump keeps this order, though it
// may lose the files' times.
int PhaseOf(std::string_view stage) {
  if (absl::StrContains(stage, "update")) return 2;
  return absl::StrContains(stage, "generate") || absl::StrContains(stage, "rollout") ? 0 : 1;
}

bool Has(const std::vector<Stage>& stages, const Stage& stage) {
  return std::ranges::find(stages, stage.name, &Stage::name) != stages.end();
}

}  // namespace

absl::StatusOr<Run> Stage::FindIn(const std::string& root, Selection selection) const {
  if (step) selection.step.reset();
  return Run::Find(name.empty() ? root : (fs::path(root) / name).string(), selection);
}

StagePlace StagePlace::Of(const std::string& dump_path) {
  std::error_code error;
  fs::path folder = fs::absolute(dump_path, error).lexically_normal();
  if (!folder.has_filename()) folder = folder.parent_path();
  return {folder.filename(), StepOfFolder(folder.parent_path())};
}

bool AreOneStageOfVerl(const std::string& good, const std::string& bad) {
  const StagePlace one = StagePlace::Of(good);
  const StagePlace other = StagePlace::Of(bad);
  const bool is_trained = one.name.starts_with("actor_") || one.name.starts_with("critic_") ||
                          one.name == "compute_values";
  return is_trained && one.step && one.step == other.step && one.name == other.name;
}

std::vector<Stage> FindStages(const std::string& root) {
  if (Run::Find(root).ok()) return {};
  // A dump does not say when it was recorded, so its file's time gives the order within a phase.
  std::vector<std::tuple<std::optional<std::int64_t>, int, fs::file_time_type, std::string>> found;
  std::error_code error;
  constexpr auto kOptions = fs::directory_options::follow_directory_symlink |
                            fs::directory_options::skip_permission_denied;
  for (fs::recursive_directory_iterator entry(root, kOptions, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string own_name = entry->path().filename();
    std::error_code gone;
    const bool is_candidate = entry->is_directory(gone) && !own_name.starts_with('.') &&
                              own_name != "earlier_runs" && own_name != "diverted";
    if (!is_candidate || entry.depth() == kMaxDepth) entry.disable_recursion_pending();
    if (!is_candidate) continue;
    const absl::StatusOr<Run> run = Run::Find(entry->path());
    if (!run.ok()) continue;
    entry.disable_recursion_pending();
    const fs::path name = entry->path().lexically_relative(root);
    found.emplace_back(StepOfFolder(*name.begin()), PhaseOf(own_name),
                       fs::last_write_time(run->sources.front().file, gone), name);
  }
  std::ranges::sort(found);
  std::vector<Stage> stages;
  stages.reserve(found.size());
  for (const auto& [step, phase, written, name] : found) stages.push_back({name, step});
  return stages;
}

absl::StatusOr<std::vector<std::pair<Stage, Run>>> FindStagesOrRun(const std::string& root,
                                                                   const Selection& selection) {
  std::vector<Stage> stages = FindStages(root);
  if (stages.empty()) stages.emplace_back();
  std::vector<std::pair<Stage, Run>> selected;
  for (const Stage& stage : stages) {
    if (!stage.MayHold(selection)) continue;
    absl::StatusOr<Run> run = stage.FindIn(root, selection);
    if (!run.ok() && stage.name.empty()) return run.status();
    if (run.ok()) selected.emplace_back(stage, *std::move(run));
  }
  if (!selected.empty()) return selected;
  return absl::InvalidArgumentError(
      absl::StrCat("No stage in \"", root,
                   "\" has a dump that --step and --rank select. `tensortap show` lists them."));
}

StagePairing StagePairing::Of(const std::string& good, const std::string& bad) {
  const std::vector<Stage> of_good = FindStages(good);
  if (of_good.empty()) return {};
  const std::vector<Stage> of_bad = FindStages(bad);
  if (of_bad.empty()) return {};
  StagePairing pairing;
  for (const Stage& stage : of_bad)
    (Has(of_good, stage) ? pairing.both : pairing.only_bad).push_back(stage);
  for (const Stage& stage : of_good) {
    if (!Has(of_bad, stage)) pairing.only_good.push_back(stage);
  }
  return pairing;
}

std::vector<std::string> StagePairing::DescribeUnpaired() const {
  std::vector<std::string> sentences;
  sentences.reserve(only_good.size() + only_bad.size());
  for (const Stage& stage : only_good)
    sentences.push_back(absl::StrCat("Only the good run has the stage ", stage.name, "."));
  for (const Stage& stage : only_bad)
    sentences.push_back(absl::StrCat("Only the bad run has the stage ", stage.name, "."));
  return sentences;
}

}  // namespace tensortap::analysis
