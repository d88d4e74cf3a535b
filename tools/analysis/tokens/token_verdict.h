// Compares two runs token by token.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/analysis/explain/finding.h"
#include "tools/analysis/judge/results.h"
#include "tools/analysis/tokens/token_judge.h"
#include "tools/analysis/tokens/token_run.h"

namespace tensortap::analysis {

// Each vector is indexed by the token's place. A token's log-probability is the one that the tokens
// before it give to its id, and is NaN where it is unknown.
struct SequenceSummary {
  int good_number = 0;
  int bad_number = 0;
  std::vector<std::int32_t> ids;  // This may end with a token that only one run was given.
  std::vector<double> good_log_probs;
  std::vector<double> bad_log_probs;
  std::size_t first_token = 0;  // These two give its paired tokens in each MapRow.
  std::size_t token_count = 0;
};

// Holds the errors of one module's output, with a NaN for each token that was not measured.
struct MapRow {
  std::string module;
  bool is_layer = false;
  std::vector<float> errors;
};

struct LogProbGaps {
  std::size_t count = 0;
  double mean = 0;  // This and the next are of the gaps' magnitudes.
  double largest = 0;
  int sequence = 0;  // These two say where the largest is.
  int token = 0;
};

struct TokenSummary {
  [[nodiscard]] LogProbGaps Gaps() const;

  std::size_t tokens = 0;
  std::size_t fused_modules = 0;
  std::vector<SequenceSummary> sequences;
  std::vector<MapRow> map;
};

struct TokenVerdict {
  std::vector<Finding> findings;  // They are in the order of execution.
  std::vector<LayerError> layers;
  std::vector<std::string> gaps;
  std::vector<std::string> notes;
  TokenSummary summary;
};

// This changes the runs' paths and the order of their axes, where that makes them fit each other.
TokenVerdict CompareTokens(TokenRun& good, TokenRun& bad, const TokenRules& rules);

// Keeps only the passes that generate with a cache, or only the others. Returns whether any is
// left.
bool KeepPasses(TokenRun& run, bool keeps_generation);

}  // namespace tensortap::analysis
