// Walks one rank's step in the order of execution, and finds the first difference that is neither
// rounding nor a rewrite.
#ifndef TENSORTAP_TOOLS_ANALYSIS_COMPARE_JUDGE_H_
#define TENSORTAP_TOOLS_ANALYSIS_COMPARE_JUDGE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/analysis/compare/alignment.h"
#include "tools/analysis/compare/baseline.h"
#include "tools/analysis/compare/drift.h"
#include "tools/analysis/compare/finding.h"

namespace tensortap::analysis {

struct Strictness {
  bool is_exact = false;
  bool ignores_dtypes = false;
};

// Of a call's worst output.
struct Score {
  enum class State : std::uint8_t { kUncompared, kIdentical, kRounding, kDiffers };

  float error = 0;
  float allowed = 0;
  State state = State::kUncompared;
  bool is_unconfirmed = false;  // As for a Distance.
};

// Something that came from other ranks with more error than this rank's own noise explains.
struct ReceivedError {
  Id call;
  double error;
  double rounding;
  double cancellation;
  Finding finding;
};

struct Judgement {
  std::optional<Finding> first;
  std::vector<Score> scores;          // By the bad run's record.
  std::vector<std::string> rewrites;  // The first few calls whose differences went away.
  double baseline_error = 0;
  std::vector<ReceivedError> received_errors;
  absl::flat_hash_map<Id, double> sent_noise;  // By collective call.
};

Judgement JudgeStep(const Alignment& alignment, const Strictness& strictness,
                    const Baseline& baseline, Drift& drift);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_COMPARE_JUDGE_H_
