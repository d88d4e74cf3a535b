#include "daemon/step/selection_report.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/config/format_config.h"
#include "common/formats/json/json_text.h"

namespace tensortap {
namespace {

void AppendItem(std::string* out, const v1::Config::Range& range) {
  absl::StrAppend(out, "[", range.first(), ", ", range.last(), "]");
}

void AppendItem(std::string* out, std::string_view text) { AppendQuoted(text, *out); }

// Returns the words of `data_mode` that exclude their opposite, such as "forward" without
// "backward".
std::vector<std::string_view> HalvesKept(const v1::Config::DataMode& mode) {
  std::vector<std::string_view> words;
  if (mode.forward() != mode.backward())
    words.emplace_back(mode.forward() ? "forward" : "backward");
  if (mode.input() != mode.output()) words.emplace_back(mode.input() ? "input" : "output");
  return words;
}

}  // namespace

std::string FiltersAsJson(const v1::Config& config, std::uint64_t keep_steps) {
  std::vector<std::string> members;
  const auto add = [&members](std::string_view key, const auto& items) {
    if (items.empty()) return;
    const auto append = [](std::string* out, const auto& item) { AppendItem(out, item); };
    members.push_back(absl::StrCat(Quoted(key), ": [", absl::StrJoin(items, ", ", append), "]"));
  };
  add("step", config.steps());
  add("rank", config.ranks());
  add("scope", config.scope());
  add("list", config.list());
  add("data_mode", HalvesKept(config.data_mode()));
  if (config.risk_level() != v1::Config::RISK_LEVEL_ALL) {
    members.push_back(
        absl::StrCat(R"("risk_level": )", Quoted(RiskLevelName(config.risk_level()))));
  }
  const v1::HostSettings& host = config.host();
  if (!host.slice().empty()) members.push_back(absl::StrCat(R"("slice": )", FormatSlices(host)));
  if (!host.request_id().empty()) {
    members.push_back(absl::StrCat(R"("request_id": )", Quoted(host.request_id())));
  }
  if (keep_steps != 0) members.push_back(absl::StrCat(R"("keep_steps": )", keep_steps));
  return absl::StrCat("{", absl::StrJoin(members, ", "), "}");
}

std::string DescribeAbsentRanks(const v1::Config& config, IdentityRecord identity) {
  if (identity.rank > 0) return "";
  for (const v1::Config::Range& range : config.ranks()) {
    if (range.last() < identity.world_size) continue;
    return absl::StrCat(
        "`rank` selects rank ", std::max<std::int64_t>(range.first(), identity.world_size),
        ", but ",
        identity.world_size == 1 ? "the only rank here is 0"
                                 : absl::StrCat("this job has ranks 0-", identity.world_size - 1),
        ", so it will never be recorded. Choose ranks that exist, or remove `rank` to record all.");
  }
  return "";
}

std::string DescribeUnreachedSteps(const v1::Config& config, IdentityRecord identity,
                                   std::int64_t last_step) {
  const std::int64_t lowest_rank = config.ranks().empty() ? 0 : config.ranks(0).first();
  if (std::max(identity.rank, 0) != lowest_rank) return "";
  if (!config.steps().empty() && config.steps(0).first() > last_step) {
    return absl::StrCat("Nothing was recorded: `step` begins at ", config.steps(0).first(),
                        ", but the run ended in step ", last_step,
                        ". Select an earlier step, and check that step() ends each one.");
  }
  return absl::StrCat(
      "Nothing was recorded: ", config.level() == v1::Config::LEVEL_DEBUG ? "save()" : "start()",
      " was not called in any selected step. The run ended in step ", last_step, ".");
}

}  // namespace tensortap
