// Words the findings about weights, their gradients and their updates.
#pragma once

#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "tools/analysis/align/alignment.h"
#include "tools/analysis/explain/finding.h"
#include "tools/analysis/judge/judge.h"

namespace tensortap::analysis {

// Holds what the explanations need to know of a rank's previous step.
struct PreviousStep {
  static PreviousStep Of(const Alignment& alignment);

  bool was_compared = false;
  // The first optimizer call that only one run made. It is set only if the dumps have no state.
  std::optional<Finding> unpaired_update;
  absl::flat_hash_map<std::string, Value> bad_gradients;  // The key is the parameter's name.
};

// Explains the weights that are too far apart as the step begins.
Finding ExplainWeights(const Alignment& alignment, const Judgement& judgement,
                       const PreviousStep& previous);

// Rewords a finding whose gradient still agreed when the backward pass computed it, or that comes
// from a backward pass that was not compared.
void ExplainGradients(const Alignment& alignment, const Judgement& judgement,
                      const PreviousStep& previous, Finding& finding);

// Finds gradients that are all larger or smaller by one factor, which no noise does. `allowed` is
// the logarithm of the smallest factor that counts.
std::optional<Finding> FindScaledGradients(const Alignment& alignment, double allowed);

// Explains a suspicion about a parameter's update, or about its state in the optimizer.
Finding ExplainUpdate(const Alignment& alignment, const Suspicion& suspicion);

}  // namespace tensortap::analysis
