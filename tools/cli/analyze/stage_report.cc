#include "tools/cli/analyze/stage_report.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/user_text.h"
#include "tools/analysis/report/reports.h"
#include "tools/cli/ui/json_output.h"
#include "tools/cli/ui/table.h"

namespace tensortap {
namespace {

Json JsonOf(std::optional<bool> verdict) { return verdict ? Json(*verdict) : Json(); }

Json NamesOf(const std::vector<analysis::Stage>& stages) {
  Json names = Json::array();
  for (const analysis::Stage& stage : stages) names.push_back(stage.name);
  return names;
}

std::string HeadlineOf(const StageReport& report) {
  const std::optional<bool> diverged = report.diverged();
  if (!diverged) return "No verdict, because not every stage could be judged.";
  if (*diverged) {
    return absl::StrCat("The runs first diverge in the stage ", report.Focus()->stage.name, ".");
  }
  return absl::StrCat("The runs agree in ", Counted(report.stages.size(), "stage"), ".");
}

}  // namespace

std::optional<bool> StageReport::diverged() const {
  if (std::ranges::count(stages, std::optional(true), &StageVerdict::diverged) != 0) return true;
  const bool all_agree = std::cmp_equal(
      std::ranges::count(stages, std::optional(false), &StageVerdict::diverged), stages.size());
  if (all_agree && pairing.only_good.empty() && pairing.only_bad.empty()) return false;
  return std::nullopt;
}

const StageVerdict* StageReport::Focus() const {
  // A stage's dump may hold many steps, so a stage that is listed later may diverge sooner.
  const auto time_of = [](const StageVerdict& each) {
    return std::pair(each.stage.step, each.comparison->findings.front().place.step);
  };
  const StageVerdict* first = nullptr;
  for (const StageVerdict& each : stages) {
    if (each.diverged() == true && (first == nullptr || time_of(each) < time_of(*first)))
      first = &each;
  }
  if (first != nullptr) return first;
  for (const StageVerdict& each : stages) {
    if (each.comparison.ok() && !each.diverged()) return &each;
  }
  return stages.empty() || !stages.back().comparison.ok() ? nullptr : &stages.back();
}

std::string TextReport(const StageReport& report, bool lists_all_layers) {
  std::vector<std::vector<std::string>> rows;
  rows.reserve(report.stages.size());
  for (const auto& [stage, comparison] : report.stages) {
    rows.push_back({stage.name, comparison.ok() ? analysis::HeadlineOf(*comparison)
                                                : std::string(comparison.status().message())});
  }
  std::string text = EscapeControls(HeadlineOf(report)) + "\n\n";
  if (!rows.empty())
    text += FormatTable({{"STAGE", Align::kLeft}, {"VERDICT", Align::kLeft}}, rows);
  for (const std::string& sentence : report.pairing.DescribeUnpaired())
    absl::StrAppend(&text, EscapeControls(sentence), "\n");
  const StageVerdict* const focus = report.Focus();
  if (focus != nullptr && (focus->diverged() != false || lists_all_layers)) {
    absl::StrAppend(&text, "\nIn the stage ", EscapeControls(focus->stage.name), ":\n\n",
                    analysis::TextReport(*focus->comparison, lists_all_layers));
  }
  return text;
}

std::string JsonReport(const StageReport& report) {
  Json stages = Json::array();
  Json first;
  const StageVerdict* const focus = report.Focus();
  for (const StageVerdict& each : report.stages) {
    const std::string& name = each.stage.name;
    const absl::StatusOr<analysis::Comparison>& comparison = each.comparison;
    Json& stage = stages.emplace_back(Json{{"stage", name}});
    stage.update(comparison.ok()
                     ? Json::parse(analysis::JsonReport(*comparison))
                     : Json{{"diverged", nullptr}, {"error", comparison.status().message()}});
    if (&each == focus && each.diverged() == true) {
      first = stage["first"];
      first["stage"] = name;
    }
  }
  return FormatJson({{"diverged", JsonOf(report.diverged())},
                     {"first", first},
                     {"stages", stages},
                     {"only_good", NamesOf(report.pairing.only_good)},
                     {"only_bad", NamesOf(report.pairing.only_bad)}},
                    1) +
         "\n";
}

}  // namespace tensortap
