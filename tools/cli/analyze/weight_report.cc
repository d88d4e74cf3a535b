#include "tools/cli/analyze/weight_report.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/base/user_text.h"
#include "tools/analysis/report/text_page.h"
#include "tools/cli/ui/json_output.h"

namespace tensortap {
namespace {

using analysis::WeightFinding;

std::string_view NameOfWeightCause(analysis::WeightCause cause) {
  switch (cause) {
    using enum analysis::WeightCause;
    case kTie:
      return "tie";
    case kSwapped:
      return "swapped";
    case kTransposed:
      return "transposed";
    case kMissing:
      return "missing";
    case kShape:
      return "shape";
    case kNonFinite:
      return "non_finite";
    case kReordered:
      return "reordered";
    case kUnrelated:
      return "unrelated";
    case kStale:
      return "stale";
    case kChanged:
      return "changed";
    case kRoundTrip:
      return "round_trip";
    case kDtype:
      return "dtype";
    case kExtra:
      return "extra";
  }
  return "";
}

std::string SentenceOf(const WeightFinding& finding) {
  return absl::StrCat("`", finding.parameter, "` ", finding.summary);
}

Json JsonOfWeightFindings(const std::vector<WeightFinding>& findings) {
  Json list = Json::array();
  for (const WeightFinding& finding : findings) {
    list.push_back({{"parameter", finding.parameter},
                    {"cause", NameOfWeightCause(finding.cause)},
                    {"summary", SentenceOf(finding)},
                    {"partner", finding.partner.empty() ? Json() : Json(finding.partner)},
                    {"error", finding.error ? Json(*finding.error) : Json()}});
  }
  return list;
}

}  // namespace

std::string TextReport(const analysis::WeightComparison& comparison) {
  analysis::Page page;
  const std::string compared = Counted(comparison.compared, "tensor");
  if (const std::optional<bool> diverged = comparison.diverged(); !diverged) {
    page.Line(
        absl::StrCat("No verdict on the weights. No fault was found in ", compared, ", but:"));
  } else if (*diverged) {
    page.Line(absl::StrCat("The weights differ: ", Counted(comparison.findings.size(), "finding"),
                           ", with ", compared, " compared."));
  } else {
    page.Line(absl::StrCat("The weights agree, in ", compared, "."));
  }
  // One cause may cover every tensor, and must not push the others off the screen.
  std::vector<std::string> lines;
  for (std::size_t at = 0; at < comparison.findings.size(); ++at) {
    const WeightFinding& finding = comparison.findings[at];
    lines.push_back(absl::StrCat("  ", SentenceOf(finding)));
    if (at + 1 < comparison.findings.size() && comparison.findings[at + 1].cause == finding.cause)
      continue;
    page.Line();
    page.Lines(lines);
    lines.clear();
  }
  for (const std::vector<std::string>* remarks : {&comparison.gaps, &comparison.notes}) {
    if (!remarks->empty()) page.Line();
    page.Lines(*remarks);
  }
  return page.Take();
}

std::string JsonReport(const analysis::WeightComparison& comparison) {
  const std::optional<bool> diverged = comparison.diverged();
  const Json findings = JsonOfWeightFindings(comparison.findings);
  return FormatJson({{"diverged", diverged ? Json(*diverged) : Json()},
                     {"first", findings.empty() ? Json() : findings.front()},
                     {"findings", findings},
                     {"set_aside", JsonOfWeightFindings(comparison.set_aside)},
                     {"compared", comparison.compared},
                     {"good", comparison.good_path},
                     {"bad", comparison.bad_path},
                     {"gaps", comparison.gaps},
                     {"notes", comparison.notes}},
                    1) +
         "\n";
}

}  // namespace tensortap
