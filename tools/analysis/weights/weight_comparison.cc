#include "tools/analysis/weights/weight_comparison.h"

#include <algorithm>
#include <filesystem>
#include <span>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/user_text.h"
#include "tools/analysis/weights/checkpoint.h"
#include "tools/analysis/weights/dumped_weights.h"
#include "tools/analysis/weights/weight_judge.h"
#include "tools/analysis/weights/weight_matcher.h"
#include "tools/analysis/weights/weight_names.h"

namespace tensortap::analysis {
namespace {

// Reading more steps would make a long run's comparison slow.
constexpr std::size_t kMostStepsSearched = 32;

struct WeightSide {
  WeightSet set;
  std::optional<Run> run = {};
  std::int64_t step = 0;
};

absl::StatusOr<WeightSide> ReadSide(const std::string& path, const Selection& selection,
                                    Moment moment) {
  if (IsCheckpoint(path)) {
    absl::StatusOr<WeightSet> set = ListCheckpoint(path);
    if (!set.ok()) return set.status();
    return WeightSide{*std::move(set)};
  }
  const absl::StatusOr<Run> chosen = Run::Find(path, selection);
  if (std::error_code error; std::filesystem::is_directory(path, error) && !Run::Find(path).ok()) {
    return absl::InvalidArgumentError(absl::StrCat(
        path,
        " has neither safetensors files nor a dump. Check that it was copied whole. If it is a "
        "trainer's output folder, give one of the checkpoint folders in it."));
  }
  if (!chosen.ok()) return chosen.status();
  std::vector<std::int64_t> steps = chosen->Steps();
  if (moment == Moment::kAfterStep) std::ranges::reverse(steps);
  // A run often ends with an evaluation, whose records say less than the training before it.
  for (const WeightRecords records : {WeightRecords::kState, WeightRecords::kModules}) {
    for (const std::int64_t step : steps) {
      absl::StatusOr<WeightSet> set = ListDumpedWeights(*chosen, step, moment, records);
      if (!set.ok()) return set.status();
      if (set->weights.empty()) continue;
      return WeightSide{*std::move(set),
                        Run::Find(path, {.rank = selection.rank}).value_or(*chosen), step};
    }
  }
  return absl::InvalidArgumentError(
      absl::StrCat(path,
                   " describes no weights in the chosen steps. Record a step that trains, or "
                   "record at level L0."));
}

void ReadDigests(DigestReader& reader, std::initializer_list<WeightSet*> sets,
                 const WeightOptions& options) {
  std::vector<std::pair<Weight*, std::uint64_t>> work;
  std::uint64_t total = 0;
  for (WeightSet* const set : sets) {
    for (auto& [key, weight] : set->weights) {
      if (!weight.has_elements()) continue;
      work.emplace_back(&weight, ElementCountOf(weight.shape) * ElementSize(weight.type));
      total += work.back().second;
    }
  }
  const auto count = options.start_progress ? options.start_progress(total) : nullptr;
  for (const auto& [weight, bytes] : work) {
    weight->digest = reader.Read(*weight);
    if (count) count(bytes);
  }
}

// Looks in the dump's other steps for the checkpoint's values of each weight that seems stale.
void DateStaleWeights(DigestReader& reader, const WeightSide& good, const WeightSide& bad,
                      std::map<std::string, WeightFinding>& findings) {
  const WeightSide& dumped = good.run ? good : bad;
  if (!dumped.run) return;
  std::vector<std::string> keys;
  for (const auto& [key, finding] : findings) {
    if (finding.error) keys.push_back(key);
  }
  std::vector<std::int64_t> steps = dumped.run->Steps();
  std::ranges::sort(steps, {}, [&](std::int64_t step) { return std::abs(step - dumped.step); });
  steps.resize(std::min(steps.size(), kMostStepsSearched));
  const auto records = dumped.set.is_partial ? WeightRecords::kModules : WeightRecords::kState;
  const std::string_view words = good.run ? "is stale. It has the values that GOOD had "
                                          : "is stale. BAD has GOOD's values only ";
  for (std::size_t at = 0; at < 2 * steps.size() && !keys.empty(); ++at) {
    const absl::StatusOr<WeightSet> then =
        ListDumpedWeights(*dumped.run, steps[at / 2],
                          at % 2 == 0 ? Moment::kAfterStep : Moment::kBeforeStep, records);
    if (!then.ok()) continue;
    std::erase_if(keys, [&](const std::string& key) {
      const auto earlier = then->weights.find(dumped.set.weights.at(key).name);
      if (earlier == then->weights.end() ||
          !IsCertain(MatchOf(reader, good.run ? earlier->second : good.set.weights.at(key),
                             good.run ? bad.set.weights.at(key) : earlier->second)))
        return false;
      findings.at(key).cause = WeightCause::kStale;
      findings.at(key).summary = absl::StrCat(words, then->moment, ".");
      return true;
    });
  }
}

// Sorts "layers.2" before "layers.10".
std::vector<std::pair<std::size_t, std::string>> NaturalOrderOf(const std::string& name) {
  std::vector<std::pair<std::size_t, std::string>> parts;
  for (const std::string_view part : absl::StrSplit(name, '.'))
    parts.emplace_back(std::ranges::all_of(part, absl::ascii_isdigit) ? part.size() : 0, part);
  return parts;
}

std::string FewNames(const std::vector<std::string>& names) {
  constexpr std::size_t kShown = 3;
  const std::string shown =
      absl::StrJoin(std::span(names).first(std::min(names.size(), kShown)), "`, `");
  return absl::StrCat(
      "`", shown, "`",
      names.size() > kShown ? absl::StrCat(" and ", names.size() - kShown, " more") : "");
}

void Report(WeightJudgement judgement, const WeightOptions& options, WeightComparison& result) {
  const auto is_set_aside = [&](const std::string& name) {
    return std::ranges::any_of(
        options.set_aside, [&](const std::string& text) { return absl::StrContains(name, text); });
  };
  for (auto& [key, finding] : judgement.findings)
    (is_set_aside(finding.parameter) ? result.set_aside : result.findings)
        .push_back(std::move(finding));
  std::ranges::sort(result.findings, {}, [](const WeightFinding& finding) {
    return std::pair{finding.cause, NaturalOrderOf(finding.parameter)};
  });
  std::size_t set_aside = result.set_aside.size();
  for (auto& [why, names] : judgement.unjudged) {
    set_aside += std::erase_if(names, is_set_aside);
    if (!names.empty()) {
      result.gaps.push_back(absl::StrCat("Not compared: ", FewNames(names), ". ", why,
                                         " To do without them, use --set-aside."));
    }
  }
  result.compared = judgement.compared;
  if (result.compared == 0)
    result.gaps.emplace_back("No tensor has a partner. Pair the names with --map.");
  if (set_aside > 0)
    result.notes.push_back(absl::StrCat(
        "Set aside, and not part of this verdict: ", Counted(set_aside, "tensor"), "."));
  if (judgement.by_sketch > 0) {
    result.notes.push_back(absl::StrCat("The dump has no checksums of buffers, so ",
                                        Counted(judgement.by_sketch, "buffer"),
                                        " could be compared only by sketch."));
  }
  if (!judgement.excused.empty()) {
    result.notes.push_back(absl::StrCat("Only one side has ", FewNames(judgement.excused),
                                        ". That is usual for tied weights, for tensors that a "
                                        "model makes itself, and for an adapter's base model."));
  }
}

}  // namespace

absl::StatusOr<WeightComparison> CompareWeights(const std::string& good_path,
                                                const std::string& bad_path,
                                                const WeightOptions& options) {
  absl::StatusOr<WeightSide> good = ReadSide(good_path, options.selection, Moment::kAfterStep);
  if (!good.ok()) return good.status();
  absl::StatusOr<WeightSide> bad = ReadSide(bad_path, options.selection, Moment::kBeforeStep);
  if (!bad.ok()) return bad.status();
  if (!good->run && !bad->run && (options.selection.step || options.selection.rank))
    return absl::InvalidArgumentError(
        "--step and --rank choose a part of a dump. Leave them out to compare two checkpoints.");
  WeightComparison result{good_path, bad_path};
  result.notes = AlignWeightNames(options.mapping, good->set, bad->set);
  for (const auto& [name, side] : {std::pair{"GOOD", &*good}, std::pair{"BAD", &*bad}}) {
    if (!side->run) continue;
    result.gaps = side->set.gaps;
    result.notes.push_back(absl::StrCat("The weights of ", name, " are those ", side->set.moment,
                                        ". Use --step to choose another step."));
  }
  DigestReader reader;
  ReadDigests(reader, {&good->set, &bad->set}, options);
  WeightJudgement judgement = JudgeWeights(reader, good->set, bad->set, options.ignores_dtypes);
  DateStaleWeights(reader, *good, *bad, judgement.findings);
  if (!reader.status().ok()) return reader.status();
  Report(std::move(judgement), options, result);
  return result;
}

}  // namespace tensortap::analysis
