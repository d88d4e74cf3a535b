// Says in the user's terms where two runs' tokens part, and why.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "tools/analysis/explain/finding.h"
#include "tools/analysis/tokens/token_judge.h"

namespace tensortap::analysis {

struct JudgedTokens {
  const TokenRun& good;
  const TokenRun& bad;
  const SitePairs& sites;
  const TokenAlignment& alignment;
  const TokenJudgement& judgement;
  const TokenRules& rules;
};

// Describes a gap in the log-probability that a token gives to the next one.
struct UnexplainedGap {
  std::size_t token = 0;
  double good = 0;
  double bad = 0;
  double allowed = 0;
};

// Returns the module's path in its own run, or a phrase for the model's result.
std::string PathToShow(const TokenSite& site);

// The findings are in the order of execution.
std::vector<Finding> ExplainTokens(const JudgedTokens& tokens,
                                   const std::optional<UnexplainedGap>& gap);

}  // namespace tensortap::analysis
