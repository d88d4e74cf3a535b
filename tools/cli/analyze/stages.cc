#include "tools/cli/analyze/stages.h"

#include <algorithm>
#include <compare>
#include <filesystem>
#include <string_view>
#include <system_error>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "tools/analysis/dumps/run.h"

namespace tensortap {
namespace {

namespace fs = std::filesystem;

// This allows for a folder for the step and one for the stage.
constexpr int kMaxDepth = 1;

struct Stage {
  std::int64_t step = 0;
  // A dump does not say when it was recorded, so its file's time gives the order within a step.
  fs::file_time_type written;
  std::string name;

  auto operator<=>(const Stage&) const = default;
};

std::vector<std::string> FindStages(const fs::path& root) {
  if (analysis::Run::Find(root).ok()) return {};
  std::vector<Stage> stages;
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
    const absl::StatusOr<analysis::Run> run = analysis::Run::Find(entry->path());
    if (!run.ok()) continue;
    entry.disable_recursion_pending();
    const std::string name = entry->path().lexically_relative(root);
    stages.push_back(
        {StepOfStage(name), fs::last_write_time(run->sources.front().file, gone), name});
  }
  std::ranges::sort(stages);
  std::vector<std::string> names(stages.size());
  std::ranges::transform(stages, names.begin(), &Stage::name);
  return names;
}

}  // namespace

StagePairing StagePairing::Of(const std::string& good, const std::string& bad) {
  const std::vector<std::string> of_good = FindStages(good);
  if (of_good.empty()) return {};
  const std::vector<std::string> of_bad = FindStages(bad);
  if (of_bad.empty()) return {};
  StagePairing pairing;
  for (const std::string& name : of_bad) {
    (std::ranges::count(of_good, name) != 0 ? pairing.both : pairing.only_bad).push_back(name);
  }
  for (const std::string& name : of_good) {
    if (std::ranges::count(of_bad, name) == 0) pairing.only_good.push_back(name);
  }
  return pairing;
}

std::vector<std::string> StagePairing::DescribeUnpaired() const {
  std::vector<std::string> sentences;
  sentences.reserve(only_good.size() + only_bad.size());
  for (const std::string& name : only_good)
    sentences.push_back(absl::StrCat("Only the good run has the stage ", name, "."));
  for (const std::string& name : only_bad)
    sentences.push_back(absl::StrCat("Only the bad run has the stage ", name, "."));
  return sentences;
}

std::int64_t StepOfStage(const std::string& name) {
  std::string_view folder = std::string_view(name).substr(0, name.find('/'));
  std::int64_t step = 0;
  return absl::ConsumePrefix(&folder, "step_") && absl::SimpleAtoi(folder, &step) ? step : -1;
}

}  // namespace tensortap
