// Walks one rank's step in the order of execution, and finds the first difference that is neither
// rounding nor a rewrite. A rewrite computes the same result in another way, so its intermediate
// values differ and the difference then disappears.
#pragma once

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

// Describes the output of a call that has the largest error.
struct Score {
  enum class State : std::uint8_t { kUncompared, kIdentical, kRounding, kDiffers };

  float error = 0;
  float allowed = 0;
  State state = State::kUncompared;
  bool is_unconfirmed = false;  // See Distance::is_unconfirmed.
};

// Describes a collective's result that has more error than this rank's own noise explains. It is
// judged once the senders' noise is known.
struct ReceivedError {
  Id call;
  double error;
  double rounding;
  double cancellation;
  Finding finding;
};

struct Judgement {
  std::optional<Finding> first;
  std::vector<Score> scores;          // Indexed by the bad run's record.
  std::vector<std::string> rewrites;  // Names the first few calls whose differences disappeared.
  std::vector<std::string> gaps;      // Each says why a part of the step has no verdict.
  double baseline_error = 0;
  std::vector<ReceivedError> received_errors;
  // Holds the noise in the inputs of each collective call.
  absl::flat_hash_map<Id, double> sent_noise;
};

Judgement JudgeStep(const Alignment& alignment, const Strictness& strictness,
                    const Baseline& baseline, Drift& drift);

}  // namespace tensortap::analysis
