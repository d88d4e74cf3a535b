// Finds what one rank's step lacks.
#include <algorithm>
#include <cstddef>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/user_text.h"
#include "common/formats/manifest/stored_manifest.h"
#include "proto/abi/lack_kinds.h"
#include "tools/analysis/dumps/coverage.h"

namespace tensortap::analysis {
namespace {

constexpr std::size_t kMaxNamedEntries = 10;

bool HasAnyDescription(const Dump& dump) {
  return !dump.files.empty() || std::ranges::any_of(dump.values, [&](const Value& value) {
    return dump.forms[value.form].kind == Kind::kTensor && value.flags != 0;
  });
}

std::string Because(const std::string& reason) {
  return reason.empty() ? "" : absl::StrCat(" (", reason, ")");
}

void AddGapsInStatistics(const Dump& dump, std::vector<std::string>& gaps) {
  if (dump.undescribed.empty()) return;
  if (!HasAnyDescription(dump)) {
    gaps.push_back(absl::StrCat("No tensor has statistics",
                                Because(dump.undescribed.begin()->first),
                                ". `tensortap doctor` checks that tensors can be read."));
    return;
  }
  // msprobe does not say why a tensor has none, and most of those are unwritten or integers.
  if (!dump.is_ours) return;
  for (const auto& [reason, tensors] : dump.undescribed) {
    std::uint64_t unread = HoldsNoValues(reason) ? 0 : tensors.count;
    if (reason.starts_with(kFreedStorageReason)) unread = tensors.results;
    if (unread == 0) continue;
    gaps.push_back(absl::StrCat(
        Counted(unread, "tensor"), " could not be read", Because(reason), ", first in ",
        tensors.first_call,
        ". To get a verdict on the other calls, record only those with the config key `list`."));
  }
}

void AddGapsInManifest(const StoredManifest& manifest, std::vector<std::string>& gaps) {
  if (manifest.overflow_check && manifest.overflow_check->reached_limit) {
    gaps.emplace_back(
        "Recording ended in this step, when it reached `overflow_nums`. To record what comes "
        "later, raise `overflow_nums`, or set it to -1.");
  }
  // The first release listed lost values only as unseen, in a manifest that says it is complete.
  if (!manifest.missing.empty()) return;
  for (const StoredManifest::Unseen& work : manifest.unseen) {
    const UnseenKind kind = KindOfUnseen(work.what);
    if (kind == UnseenKind::kOverLimit || kind == UnseenKind::kFailure) gaps.push_back(work.what);
  }
}

std::string Named(const std::vector<std::string>& entries) {
  const std::size_t shown = std::min(entries.size(), kMaxNamedEntries);
  return absl::StrCat(absl::StrJoin(std::span(entries).first(shown), ", "),
                      shown < entries.size() ? ", ..." : "");
}

std::string_view ExcludedByLevel(std::string_view level) {
  if (level == "L0") return "the operators inside and outside modules, because the level is L0.";
  if (level == "L1") return "the modules and their parameters' gradients, because the level is L1.";
  if (level == "state") return "the modules and the operators, because the level is state.";
  if (level == "debug")
    return "the values that were not given to save(), because the level is debug.";
  return level == "L2" ? "the work that launched no kernel, because the level is L2." : "";
}

}  // namespace

void AddEachOnce(const std::vector<std::string>& more, std::vector<std::string>& lines) {
  for (const std::string& line : more) {
    if (std::ranges::find(lines, line) == lines.end()) lines.push_back(line);
  }
}

bool IsAboutUnseenUpdate(std::string_view what) {
  return what.starts_with("An update of the weights is not recorded");
}

bool MayHideResults(const std::string& what, const Dump& dump) {
  const UnseenKind kind = KindOfUnseen(what);
  // DTensor traces each new operator on tensors without values. A compiled region has a sentence
  // of its own.
  if (kind == UnseenKind::kTracing) return dump.shards.empty();
  // The level L1 has no record of a module's results, but it has one of a compiled region's.
  if (kind == UnseenKind::kInsideModule)
    return dump.level == "L1" && !absl::StrContains(what, "compiled region");
  return kind == UnseenKind::kOpaque;
}

std::vector<std::string> GapsOf(const Dump& dump) {
  std::vector<std::string> gaps = dump.gaps;
  if (dump.manifest != nullptr) AddGapsInManifest(*dump.manifest, gaps);
  AddGapsInStatistics(dump, gaps);
  return gaps;
}

std::vector<std::string> ExclusionsOf(const Dump& dump) {
  std::vector<std::string> excluded;
  if (const std::string_view text = ExcludedByLevel(dump.level); !text.empty()) {
    excluded.emplace_back(text);
  }
  if (dump.manifest == nullptr) return excluded;
  const StoredManifest::Filters& filters = dump.manifest->filters;
  if (!filters.list.empty()) {
    excluded.push_back(
        absl::StrCat("the calls that `list` does not match (", Named(filters.list), ")."));
  }
  if (!filters.scope.empty()) {
    excluded.push_back(
        absl::StrCat("the calls outside `scope` (", absl::StrJoin(filters.scope, " to "), ")."));
  }
  if (!filters.risk_level.empty()) {
    excluded.push_back(absl::StrCat("the APIs below the `risk_level` ", filters.risk_level, "."));
  }
  if (filters.has_slices) {
    excluded.emplace_back("the parts of tensors that `slice` or `request_id` cuts off.");
  }
  if (!filters.data_mode.empty()) {
    excluded.push_back(absl::StrCat("the values that `data_mode` leaves out (it keeps only ",
                                    absl::StrJoin(filters.data_mode, " and "), ")."));
  }
  return excluded;
}

}  // namespace tensortap::analysis
