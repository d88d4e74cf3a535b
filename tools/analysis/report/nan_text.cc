// Formats the verdict of `nan` for a terminal.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/user_text.h"
#include "common/formats/journal/file_names.h"
#include "tools/analysis/report/reports.h"
#include "tools/analysis/report/text_page.h"

namespace tensortap::analysis {
namespace {

std::string_view VerbOf(const NanOrigin& origin) {
  // An entry of the training state does nothing, and only shows what was done.
  if (origin.place.file.ends_with(kStateFileName)) return " shows in ";
  return origin.kind == NanOrigin::Kind::kComputed ? " is produced by " : " enters at ";
}

}  // namespace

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
                                Abbreviated(each.value, Page::kLongestText)));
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
  page.Lines(search.notes, Page::kShownNotes);
  return page.Take();
}

}  // namespace tensortap::analysis
