// Pairs the tokens of two runs by the content of their sequences.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/analysis/tokens/site_pairs.h"
#include "tools/analysis/tokens/token_run.h"
#include "tools/analysis/tokens/token_tree.h"

namespace tensortap::analysis {

struct SequencePair {
  // Each number counts the sequences of its run, in the order in which they began.
  int good_number = 0;
  int bad_number = 0;
  // The pair's tokens are those of TokenAlignment from `first` on.
  std::size_t first = 0;
  std::size_t length = 0;
  std::optional<std::int32_t> next_id;  // This follows the last paired token in the longer one.
};

struct TokenPair {
  Token good;
  Token bad;
  Id sequence = 0;  // This indexes TokenAlignment::sequences.
};

struct TokenAlignment {
  std::vector<SequencePair> sequences;
  std::vector<TokenPair> tokens;
  std::vector<CellPair> cells;  // These are the cells of `tokens`.
  std::vector<std::string> gaps;
  std::vector<std::string> notes;
};

TokenAlignment AlignTokens(const TokenRun& good, const TokenRun& bad, const SitePairs& sites);

}  // namespace tensortap::analysis
