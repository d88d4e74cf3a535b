#include <algorithm>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/user_text.h"
#include "common/formats/journal/file_names.h"
#include "tools/analysis/report/reports.h"

namespace tensortap::analysis {
namespace {

constexpr std::size_t kShownLines = 5;
// This is enough for every filter to be named.
constexpr std::size_t kShownNotes = 20;
constexpr std::size_t kLongestText = 400;

class Page {
 public:
  void Line(std::string_view text = "") { absl::StrAppend(&text_, EscapeControls(text), "\n"); }

  void Field(std::string_view label, std::string_view text) {
    if (!text.empty()) Line(absl::StrFormat("  %-8s %s", label, Abbreviated(text, kLongestText)));
  }

  void Where(const Place& place) {
    if (place.source) {
      Field("Source", place.source->Location());
      Field("", place.source->code);
    }
    Field("Module", place.module);
  }

  void Lines(std::span<const std::string> lines, std::size_t shown = kShownLines) {
    for (const std::string& line : lines.first(std::min(lines.size(), shown))) Line(line);
    if (lines.size() > shown)
      Line(absl::StrCat("And ", lines.size() - shown, " more. Add --json to see them all."));
  }

  std::string Take() { return std::move(text_); }

 private:
  std::string text_;
};

std::string Sentence(const Place& place) {
  return absl::StrCat(place.name, ", in step ", place.step, " on rank ", place.rank, ".");
}

std::string_view VerbOf(const NanOrigin& origin) {
  // An entry of the training state does nothing, and only shows what was done.
  if (origin.place.file.ends_with(kStateFileName)) return " shows in ";
  return origin.kind == NanOrigin::Kind::kComputed ? " is produced by " : " enters at ";
}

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
  if (finding.partner && finding.partner->name != finding.place.name)
    page.Field("Partner", finding.partner->name);
  if (finding.input_error)
    page.Field("Inputs", *finding.input_error == 0
                             ? "identical"
                             : absl::StrFormat("within %.2g", *finding.input_error));
  page.Field("Reaches", finding.reaches);
  for (const Evidence& evidence : finding.evidence) AddEvidence(finding, evidence, page);
  if (finding.hint.empty()) return;
  page.Line();
  page.Line(finding.hint);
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
  for (const PairSummary& pair : comparison.pairs) {
    total.compared += pair.compared;
    total.identical += pair.identical;
    total.unconfirmed += pair.unconfirmed;
    if (total.first_unequal.empty() && !pair.first_unequal.empty())
      total.first_unequal = absl::StrCat(pair.first_unequal, " in step ", pair.step);
    if (total.rewrites.empty()) total.rewrites = pair.rewrites;
    add(total.only_good, pair.only_good);
    add(total.only_bad, pair.only_bad);
  }
  std::string line = absl::StrCat("Compared ", Counted(total.compared, "call"), " in ",
                                  Counted(comparison.pairs.size(), "folder"), ".");
  if (!comparison.first && total.compared > 0) line += DescribeEqualCalls(total);
  page.Line(line);
  AddNames("Only in the good run", total.only_good.count, total.only_good.names, page);
  AddNames("Only in the bad run", total.only_bad.count, total.only_bad.names, page);
  AddNames("Treated as equivalent code, because later calls agree again", total.rewrites.size(),
           total.rewrites, page);
}

}  // namespace

std::string HeadlineOf(const Comparison& comparison) {
  if (comparison.first)
    return absl::StrCat("The runs diverge at ", Sentence(comparison.first->place));
  return comparison.gaps.empty()
             ? "The runs agree."
             : "No verdict: no divergence was found, but parts of the runs could not be compared.";
}

std::string TextReport(const Comparison& comparison) {
  Page page;
  page.Line(HeadlineOf(comparison));
  if (comparison.first) AddFinding(*comparison.first, page);
  page.Line();
  page.Lines(comparison.gaps);
  AddTotals(comparison, page);
  page.Lines(comparison.notes, kShownNotes);
  return page.Take();
}

std::string TextReport(const NanSearch& search) {
  Page page;
  if (const std::optional<NanOrigin>& origin = search.first) {
    page.Line(absl::StrCat("The first ", origin->what, VerbOf(*origin), Sentence(origin->place)));
    page.Line(origin->summary);
    page.Line();
    page.Field("Folder", search.folder);
    page.Where(origin->place);
    page.Field("Weight", origin->parameter);
    page.Field("Reaches", origin->reaches);
    page.Line();
    std::size_t width = 0;
    for (const SlotValue& each : origin->values) width = std::max(width, each.slot.size());
    for (const SlotValue& each : origin->values)
      page.Line(absl::StrFormat("  %-*s  %s", static_cast<int>(width), each.slot,
                                Abbreviated(each.value, kLongestText)));
  } else if (search.lacks_only_last_update) {
    page.Line(
        "No verdict on the optimizer's last update. Before it, no NaN or Inf affects the results.");
  } else {
    page.Line(
        search.gaps.empty()
            ? absl::StrCat("Found no NaN or Inf that affects the results, in ",
                           Counted(search.records, "record"), ".")
            : "No verdict: no NaN or Inf was found, but parts of the run could not be searched.");
  }
  page.Line();
  std::vector<std::string> later;
  later.reserve(search.later.size());
  for (const Place& place : search.later)
    later.push_back(
        absl::StrCat("On rank ", place.rank, ", the first NaN or Inf is in ", place.name, "."));
  page.Lines(later);
  page.Lines(search.gaps);
  page.Line(absl::StrCat(
      "Searched ", Counted(search.records, "record"), " in ", Counted(search.dumps, "folder"),
      search.masks == 0 ? ""
                        : absl::StrCat(". The infinities in ", Counted(search.masks, "tensor"),
                                       " belong to masks, and were ignored"),
      "."));
  page.Lines(search.notes, kShownNotes);
  return page.Take();
}

}  // namespace tensortap::analysis
