#include "daemon/ingest/selection_report.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace tensortap {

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
