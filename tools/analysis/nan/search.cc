#include "tools/analysis/nan/search.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tools/analysis/dumps/coverage.h"
#include "tools/analysis/dumps/dump_reader.h"
#include "tools/analysis/flow/exchanges.h"
#include "tools/analysis/flow/inferred_flow.h"
#include "tools/analysis/nan/blind_spots.h"

namespace tensortap::analysis {
namespace {

// Holds the findings that are reported only if nothing worse is found.
struct MinorFindings {
  std::optional<NanOrigin> unused;
  std::optional<Place> contained;
  std::optional<Place> first_skipped;
  NumberRanges skipped_steps;
};

// Collects what the search has not covered.
struct Unsearched {
  Coverage coverage;
  BlindSpots blind_spots;
  std::vector<std::string> unseen = {};

  void Add(const Dump& dump) {
    for (const std::string& gap : GapsOf(dump))
      coverage.gaps.push_back(absl::StrCat(dump.file, " is incomplete: ", gap));
    AddEachOnce(ExclusionsOf(dump), coverage.exclusions);
    AddEachOnce(dump.unseen, unseen);
    blind_spots.Add(dump);
  }

  void Report(NanSearch& search) const {
    search.gaps = coverage.gaps;
    search.lacks_only_last_update = search.gaps.empty() && blind_spots.IsOnlyTheLastUpdate();
    // Unseen work matters only for a clean answer, and the notes below name it in any case.
    if (!search.first) AddEachOnce(blind_spots.Gaps(), search.gaps);
    for (const auto* texts : {&coverage.exclusions, &unseen}) {
      for (const std::string& text : *texts) search.notes.push_back("Not searched: " + text);
    }
  }
};

// Returns the first origin on each rank that has one, earliest first.
absl::StatusOr<std::vector<NanOrigin>> SearchStep(const std::vector<Source>& ranks,
                                                  const OnBytes& on_bytes, NanSearch& search,
                                                  MinorFindings& minor, Unsearched& unsearched) {
  std::vector<std::vector<Message>> messages;
  std::vector<std::pair<std::size_t, NanOrigin>> found;
  for (const Source& source : ranks) {
    const auto dump = ReadDump(source, on_bytes);
    if (!dump.ok()) return dump.status();
    // Even a dump with edges lacks some, so its non-finite tensors are matched by their statistics.
    if ((*dump)->has_recorded_edges) InferEdges(**dump);
    const Flow flow(**dump);
    NanOrigins origins = FindNanOrigins(flow);
    if (origins.first) found.emplace_back(messages.size(), *std::move(origins.first));
    if (!minor.unused) minor.unused = std::move(origins.unused);
    if (!minor.contained) minor.contained = std::move(origins.contained);
    if (origins.skipped) minor.skipped_steps.Add(source.step);
    if (!minor.first_skipped) minor.first_skipped = std::move(origins.skipped);
    unsearched.Add(**dump);
    messages.push_back(MessagesOf(flow));
    ++search.dumps;
    search.records += (*dump)->record_count;
    search.masks += origins.masks;
  }
  const Exchanges exchanges(messages);
  std::ranges::stable_sort(
      found, {}, [&](const auto& each) { return exchanges.TimeOf(each.first, each.second.event); });
  const auto origins = std::views::values(found);
  return std::vector<NanOrigin>(origins.begin(), origins.end());
}

void Choose(std::vector<NanOrigin> origins, NanSearch& search) {
  search.first = std::move(origins.front());
  search.later.clear();
  for (NanOrigin& origin : origins | std::views::drop(1))
    search.later.push_back(std::move(origin.place));
}

void ReportMinorFindings(MinorFindings minor, NanSearch& search) {
  search.first = std::move(minor.unused);
  if (search.first) {
    search.notes.emplace_back(
        "No recorded call uses this Inf, so it may be a metric that is only logged.");
  } else if (const std::optional<Place>& place = minor.contained) {
    search.notes.push_back(absl::StrCat("In step ", place->step, " on rank ", place->rank, ", ",
                                        place->name,
                                        " has a NaN or Inf, but those elements are filtered out or "
                                        "replaced before they affect any result."));
  }
}

void NoteSkippedSteps(const Run& run, const MinorFindings& minor, NanSearch& search) {
  if (!minor.first_skipped) return;
  const bool skipped_all = std::ranges::all_of(
      run.Steps(), [&](std::int64_t step) { return minor.skipped_steps.Contains(step); });
  search.notes.push_back(absl::StrCat(
      "The loss scaler skipped an update in ", minor.skipped_steps.Name("step"),
      ", because a gradient was not finite, first in ", minor.first_skipped->name, ". ",
      skipped_all ? "That is normal at the start of a run, but record later steps to see it stop."
                  : "That is how a loss scaler finds its scale."));
}

}  // namespace

absl::StatusOr<NanSearch> SearchForNan(const Run& run, const OnBytes& on_bytes) {
  NanSearch search;
  MinorFindings minor;
  Unsearched unsearched{.coverage = CoverageOf(run), .blind_spots = {}};
  // A loss scaler skips the step in which it overflows, so the search goes on after such a step.
  std::vector<NanOrigin> last_overflow;
  bool is_persistent = false;
  for (const std::int64_t step : run.Steps()) {
    absl::StatusOr<std::vector<NanOrigin>> origins =
        SearchStep(run.RanksOf(step), on_bytes, search, minor, unsearched);
    if (!origins.ok()) return origins.status();
    if (origins->empty()) continue;
    if (origins->front().may_be_scaler_overflow) {
      last_overflow = *origins;
      if (!search.first) Choose(*std::move(origins), search);
      continue;
    }
    const NanOrigin::Kind kind = origins->front().kind;
    if (kind == NanOrigin::Kind::kParameter && !run.RanksOf(step - 1).empty()) {
      origins->front().summary =
          "A weight has a NaN or Inf. The previous step had none, so the value came from code that "
          "was not recorded, such as a weight update that the dump lacks.";
    }
    const bool is_inherited =
        !last_overflow.empty() &&
        (kind == NanOrigin::Kind::kParameter || kind == NanOrigin::Kind::kInput) &&
        last_overflow.front().place.step + 1 == step;
    if (search.first && !is_inherited)
      search.notes.push_back(
          absl::StrCat("A gradient overflowed in step ", search.first->place.step,
                       ", but the weights stayed finite. That is normal with a loss scaler."));
    Choose(is_inherited ? std::move(last_overflow) : *std::move(origins), search);
    is_persistent = true;
    break;
  }
  if (search.first && !is_persistent)
    search.notes.emplace_back(
        "No later step has a NaN or Inf in its weights. With a loss scaler, an occasional overflow "
        "of a "
        "gradient is normal.");
  NoteSkippedSteps(run, minor, search);
  if (!search.first) ReportMinorFindings(std::move(minor), search);
  unsearched.Report(search);
  if (search.dumps == 0) search.gaps.push_back(absl::StrCat("\"", run.path, "\" has no records."));
  return search;
}

}  // namespace tensortap::analysis
