// Formats the verdict of `compare` for a terminal.

#include <algorithm>
#include <set>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/user_text.h"
#include "tools/analysis/report/reports.h"
#include "tools/analysis/report/text_page.h"
#include "tools/analysis/tokens/token_verdict.h"

namespace tensortap::analysis {
namespace {

constexpr std::size_t kShownFindings = 5;
constexpr std::size_t kShownSettings = 12;
constexpr std::size_t kShownLayers = 5;

void AddEvidence(const Finding& finding, const Evidence& evidence, Page& page) {
  page.Line();
  page.Line(
      absl::StrCat("  ", evidence.slot,
                   evidence.call == finding.place.name ? "" : absl::StrCat(" of ", evidence.call)));
  page.Field("  good", evidence.good);
  page.Field("  bad", evidence.bad);
  std::string error;
  if (evidence.error) {
    error = absl::StrFormat("%.2g of its norm", *evidence.error);
    if (*evidence.error > evidence.allowed)
      absl::StrAppendFormat(&error, ", but rounding explains only %.2g", evidence.allowed);
  }
  page.Field("  error", error);
  page.Field("  looks", evidence.pattern);
}

void AddFinding(const Finding& finding, Page& page) {
  page.Line(finding.summary);
  page.Line();
  page.Where(finding.place);
  page.Field("Weight", finding.parameter);
  if (finding.partner && finding.partner->name != finding.place.name)
    page.Field("Partner", finding.partner->name);
  if (finding.input_error)
    page.Field("Inputs", *finding.input_error == 0
                             ? "identical"
                             : absl::StrFormat("within %.2g", *finding.input_error));
  page.Field("Reaches", finding.reaches);
  for (const Evidence& evidence : finding.evidence) AddEvidence(finding, evidence, page);
  std::vector<std::string> remarks;
  if (finding.repeats > 0)
    remarks.push_back(
        absl::StrCat("The same happens in ", Counted(finding.repeats, "later call"), "."));
  if (finding.is_borderline()) {
    remarks.emplace_back(finding.token
                             ? "This is borderline, because the evidence is only just enough. To "
                               "be sure, compare more tokens."
                             : "This is borderline, because the error is only just beyond its "
                               "limit. To be sure, give a second good run as --baseline.");
  }
  if (!finding.hint.empty()) remarks.push_back(finding.hint);
  if (!remarks.empty()) page.Line();
  page.Lines(remarks);
}

void AddNames(std::string_view what, std::uint64_t count, const std::vector<std::string>& names,
              Page& page) {
  if (count == 0) return;
  const std::size_t shown = std::min<std::size_t>(names.size(), 3);
  page.Line(absl::StrCat(what, ": ", absl::StrJoin(std::span(names).first(shown), ", "),
                         count > shown ? absl::StrCat(" and ", count - shown, " more") : "", "."));
}

std::string DescribeEqualCalls(const PairSummary& total) {
  if (total.identical == total.compared) return " All are identical.";
  return absl::StrCat(
      " ", total.identical, " are identical",
      total.unconfirmed == 0 ? "" : absl::StrCat(", ", total.unconfirmed, " have equal statistics"),
      total.first_unequal.empty() ? "" : ", and the first that differs is ", total.first_unequal,
      ".");
}

void AddTotals(const Comparison& comparison, Page& page) {
  PairSummary total;
  const auto add = [](UnpairedCalls& sum, const UnpairedCalls& more) {
    sum.count += more.count;
    if (sum.names.empty()) sum.names = more.names;
  };
  std::set<std::int64_t> steps;
  std::set<std::int64_t> ranks;
  for (const PairSummary& pair : comparison.pairs) {
    steps.insert(pair.step);
    ranks.insert(pair.rank);
    total.compared += pair.compared;
    total.identical += pair.identical;
    total.unconfirmed += pair.unconfirmed;
    if (total.first_unequal.empty() && !pair.first_unequal.empty())
      total.first_unequal = absl::StrCat(pair.first_unequal, " in step ", pair.step);
    if (total.rewrites.empty()) total.rewrites = pair.rewrites;
    add(total.only_good, pair.only_good);
    add(total.only_bad, pair.only_bad);
  }
  std::string line = absl::StrCat(
      "Compared ", Counted(total.compared, "record"), " in ", Counted(steps.size(), "step"),
      ranks.size() > 1 ? " on " + Counted(ranks.size(), "rank") : "", ".");
  if (comparison.findings.empty() && total.compared > 0) line += DescribeEqualCalls(total);
  page.Line(line);
  AddNames("Only in the good run", total.only_good.count, total.only_good.names, page);
  AddNames("Only in the bad run", total.only_bad.count, total.only_bad.names, page);
  AddNames("Treated as equivalent code, because later calls agree again", total.rewrites.size(),
           total.rewrites, page);
}

void AddTokenTotals(const TokenSummary& tokens, Page& page) {
  page.Line(absl::StrCat(
      "Compared ", Counted(tokens.tokens, "token"), " of ",
      Counted(tokens.sequences.size(), "sequence"), " in ", Counted(tokens.map.size(), "module"),
      tokens.fused_modules == 0 ? ""
                                : absl::StrCat(", of which one run fuses ", tokens.fused_modules),
      "."));
  const LogProbGaps gaps = tokens.Gaps();
  if (gaps.count == 0) return page.Line("No token has a log-probability in both runs.");
  page.Line(absl::StrFormat(
      "The gap in log-probability is %.2g on average over %s, and at most %.2g, at token %d of "
      "sequence %d.",
      gaps.mean, Counted(gaps.count, "token"), gaps.largest, gaps.token, gaps.sequence));
}

void AddBriefly(std::string_view title, std::span<const Finding> findings, std::size_t first_number,
                Page& page) {
  if (findings.empty()) return;
  page.Line();
  page.Line(title);
  std::vector<std::string> lines;
  for (const Finding& finding : findings) {
    const Place& place = finding.place;
    lines.push_back(absl::StrCat("  ", first_number + lines.size(), ". ", place.name,
                                 place.module.empty() ? "" : " in ", place.module, ", step ",
                                 place.step, ": ", finding.summary,
                                 finding.is_borderline() ? " (borderline)" : ""));
  }
  page.Lines(lines, kShownFindings);
}

void AddResults(const ResultErrors& results, Page& page) {
  std::vector<std::string> parts;
  for (const auto& [name, error] : {std::pair{"weights", results.weights},
                                    {"outputs", results.outputs},
                                    {"last result", results.last_result},
                                    {"loss", results.loss},
                                    {"gradients", results.gradients},
                                    {"updates", results.updates}}) {
    if (error) parts.push_back(absl::StrFormat("%s %.2g", name, *error));
  }
  if (!parts.empty())
    page.Line(absl::StrCat("Errors relative to the good run: ", absl::StrJoin(parts, ", "), "."));
}

void AddSettings(const std::vector<SettingDifference>& settings, Page& page) {
  if (settings.empty()) return;
  std::size_t width = 0;
  for (const SettingDifference& each : settings) width = std::max(width, each.name.size());
  std::vector<std::string> lines;
  lines.reserve(settings.size());
  for (const SettingDifference& each : settings) {
    lines.push_back(absl::StrFormat("  %-*s  good: %s, bad: %s", static_cast<int>(width), each.name,
                                    each.good, each.bad));
  }
  page.Line();
  page.Line("Settings that differ:");
  page.Lines(lines, kShownSettings);
}

void AddLayers(std::vector<LayerError> layers, bool lists_all, Page& page) {
  const bool is_cut = !lists_all && layers.size() > kShownLayers;
  if (!lists_all) std::erase_if(layers, [](const LayerError& layer) { return layer.added() == 0; });
  if (layers.empty()) return;
  if (is_cut) {
    std::ranges::stable_sort(layers, std::greater(), &LayerError::added);
    layers.resize(std::min(layers.size(), kShownLayers));
  }
  int width = std::string_view("Layer").size();
  for (const LayerError& layer : layers)
    width = std::max(width, static_cast<int>(layer.module.size()));
  page.Line();
  page.Line(is_cut ? "The layers that add the most error (--layers lists all):"
                   : "The error that each layer adds:");
  page.Line(absl::StrFormat("  %-*s  %8s  %8s  %8s", width, "Layer", "Input", "Output", "Added"));
  for (const LayerError& layer : layers) {
    page.Line(absl::StrFormat("  %-*s  %8.2g  %8.2g  %8.2g", width, layer.module, layer.input,
                              layer.output, layer.added()));
  }
}

}  // namespace

std::string HeadlineOf(const Comparison& comparison) {
  if (!comparison.findings.empty() && comparison.findings.front().token) {
    const Finding& first = comparison.findings.front();
    return absl::StrCat("The runs diverge at ", first.place.name, ", from token ",
                        first.token.value_or(0), " of sequence ", first.sequence.value_or(0), ".");
  }
  if (!comparison.findings.empty())
    return absl::StrCat("The runs diverge at ", Sentence(comparison.findings.front().place));
  if (!comparison.gaps.empty())
    return "No verdict: no divergence was found, but parts of the runs could not be compared.";
  return comparison.set_aside.empty() ? "The runs agree."
                                      : "The runs agree, apart from what was set aside.";
}

std::string TextReport(const Comparison& comparison, bool lists_all_layers) {
  Page page;
  page.Line(HeadlineOf(comparison));
  if (const std::span findings(comparison.findings); !findings.empty()) {
    AddFinding(findings.front(), page);
    AddBriefly("Other findings, which the first does not explain:", findings.subspan(1), 2, page);
  }
  AddBriefly("Set aside:", comparison.set_aside, 1, page);
  page.Line();
  page.Lines(comparison.gaps);
  AddResults(comparison.Results(), page);
  comparison.tokens == nullptr ? AddTotals(comparison, page)
                               : AddTokenTotals(*comparison.tokens, page);
  page.Lines(comparison.notes, Page::kShownNotes);
  AddSettings(comparison.settings, page);
  AddLayers(comparison.layers, lists_all_layers, page);
  return page.Take();
}

}  // namespace tensortap::analysis
