#include "tools/analysis/explain/settings.h"

#include <algorithm>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/explain/drafts.h"

namespace tensortap::analysis {
namespace {

using Settings = std::map<std::string, std::string>;

bool IsSetting(EntryKind kind, std::string_view path) {
  switch (kind) {
    case EntryKind::kEnvironment:
      return true;
    case EntryKind::kInput:
      return !path.starts_with("args") && !path.starts_with("kwargs") &&
             !path.starts_with("left_out");
    case EntryKind::kOptimizer:
      return path == "loss_scale" ||
             (path.starts_with("groups.") && !absl::StrContains(path, ".param"));
    case EntryKind::kClipping:
      return path != "norm";
    default:
      return false;
  }
}

// If a step has several entries of one kind, the first one's value counts.
Settings SettingsOf(const Dump& dump) {
  Settings settings;
  for (const auto [entry, is_end] : dump.events) {
    if (is_end || !dump.calls[entry].is_state()) continue;
    const EntryKind kind = EntryKindOf(dump, entry);
    const std::string_view prefix = kind == EntryKind::kInput       ? "model."
                                    : kind == EntryKind::kOptimizer ? "optimizer."
                                    : kind == EntryKind::kClipping  ? "clipping."
                                                                    : "";
    if (kind == EntryKind::kOptimizer) settings.emplace("optimizer", SubjectOf(dump, entry));
    for (const Id slot : dump.SlotsOf(entry)) {
      if (IsSetting(kind, dump.PathAt(slot)) && dump.FormAt(slot).kind != Kind::kNull)
        settings.emplace(absl::StrCat(prefix, dump.PathAt(slot)), BrieflyAt(dump, slot));
    }
  }
  return settings;
}

}  // namespace

void AddSettingDifferences(const Alignment& alignment,
                           std::vector<SettingDifference>& differences) {
  if (!alignment.bad.shares_extras) return;
  Settings goods = SettingsOf(alignment.good.dump);
  Settings bads = SettingsOf(alignment.bad.dump);
  for (const auto& [name, value] : goods) bads.emplace(name, "not set");
  for (const auto& [name, bad] : bads) {
    const std::string& good = goods.emplace(name, "not set").first->second;
    if (good != bad && std::ranges::count(differences, name, &SettingDifference::name) == 0)
      differences.push_back({name, good, bad});
  }
}

}  // namespace tensortap::analysis
