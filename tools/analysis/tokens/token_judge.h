// Measures each token's error at each site, and finds the jumps that rounding does not explain.
// docs/internals/judge.md describes the method.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "tools/analysis/judge/precision.h"
#include "tools/analysis/tokens/site_pairs.h"
#include "tools/analysis/tokens/token_alignment.h"
#include "tools/analysis/tokens/token_run.h"

namespace tensortap::analysis {

// Each vector has a value for each of the alignment's tokens.
struct SiteErrors {
  const SitePair* pair = nullptr;
  Id site = kNone;  // This is the good run's site, or the last of them.
  // For an input, this site of the good run is the output of the module that computed it, or kNone.
  Id enclosing = kNone;
  double rounding = 0;
  bool is_narrow = false;
  std::vector<float> errors;     // A token that was not measured has a NaN.
  std::vector<float> inherited;  // These are the errors of what the site was computed from.
};

struct TokenJump {
  std::size_t site = 0;   // This indexes TokenJudgement::sites.
  std::size_t token = 0;  // Of the tokens that show the jump, this has the earliest place.
  double allowed = 0;
  double excess = 0;  // The evidence is this many times what is needed.
};

struct TokenJudgement {
  std::vector<SiteErrors> sites;  // They are in the order of execution, and so are the jumps.
  std::vector<TokenJump> jumps;
  std::vector<std::string> gaps;
  std::vector<std::string> notes;
};

struct TokenRules {
  Strictness strictness;
  double inner_epsilon = 0;    // Matrix products round their inputs to this, as with TF32.
  bool hides_modules = false;  // A compiler has hidden some of the modules of either run.
};

// Returns whether the position ids differ only because one run counts the padding before the token.
bool CountsPadding(const TokenPair& token);

// Returns the median of the values that are not NaN, or NaN if there are none.
double MedianOf(std::vector<float> values);

TokenJudgement JudgeTokens(const TokenRun& good, const TokenRun& bad, const SitePairs& sites,
                           const TokenAlignment& alignment, const TokenRules& rules);

}  // namespace tensortap::analysis
