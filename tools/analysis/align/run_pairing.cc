#include "tools/analysis/align/run_pairing.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"

namespace tensortap::analysis {
namespace {

StepPair PairRanks(const std::vector<Source>& goods, const std::vector<Source>& bads,
                   bool names_rank) {
  if (goods.size() == 1 && bads.size() == 1 && names_rank)
    return {{{goods, bads}}, {}, {goods, bads}};
  std::map<std::int64_t, DumpPair> ranks;
  for (const Source& source : goods) ranks[source.rank].good = {source};
  for (const Source& source : bads) ranks[source.rank].bad = {source};
  StepPair step{.whole = {goods, bads}};
  for (const auto& [rank, pair] : ranks) {
    if (!pair.good.empty() && !pair.bad.empty()) {
      step.ranks.push_back(pair);
    } else if (!names_rank) {
      step.gaps.push_back(absl::StrCat("Only the ", pair.bad.empty() ? "good" : "bad",
                                       " run has rank ", rank, " of step ", bads.front().step,
                                       "."));
    }
  }
  return step;
}

}  // namespace

std::vector<StepPair> PairRuns(const Run& good, const Run& bad) {
  const bool names_step = good.names_step || bad.names_step;
  const bool names_rank = good.names_rank || bad.names_rank;
  if (good.names_step && bad.names_step) return {PairRanks(good.sources, bad.sources, names_rank)};
  std::vector<std::int64_t> numbers;
  std::ranges::set_union(good.Steps(), bad.Steps(), std::back_inserter(numbers));
  std::vector<StepPair> steps;
  for (const std::int64_t step : numbers) {
    const std::vector<Source> goods = good.RanksOf(step);
    const std::vector<Source> bads = bad.RanksOf(step);
    if (!goods.empty() && !bads.empty()) {
      steps.push_back(PairRanks(goods, bads, names_rank));
    } else if (!names_step) {
      steps.push_back({{},
                       {absl::StrCat("Only the ", bads.empty() ? "good" : "bad", " run has step ",
                                     step, ".")}});
    }
  }
  return steps;
}

}  // namespace tensortap::analysis
