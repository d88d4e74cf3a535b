// Weighs the findings of a step's ranks against each other, and puts them in order.
#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "tools/analysis/explain/finding.h"
#include "tools/analysis/flow/exchanges.h"
#include "tools/analysis/judge/judge.h"

namespace tensortap::analysis {

// Holds what is kept of a rank until the step's other ranks have been judged.
struct RankFindings {
  RankFindings(const Alignment& alignment, const Judgement& judgement, std::vector<Finding> found);

  std::vector<Finding> findings;
  std::vector<Message> messages;
  double limit;
  absl::flat_hash_map<Id, double> sent_by_call;
  absl::flat_hash_map<std::string, double> sent_by_parameter;
  // These map a parameter's name to the norm of its gradient.
  absl::flat_hash_map<std::string, double> good_gradients;
  absl::flat_hash_map<std::string, double> bad_gradients;
};

struct RankedFinding {
  Finding finding;
  std::size_t rank;  // An index into the argument of RankFindingsOfStep.
};

// Drops the findings that another rank's errors explain, and those that repeat an earlier one. The
// rest come in the order of execution, but with the borderline ones last. A finding that is set
// aside takes no other with it.
std::vector<RankedFinding> RankFindingsOfStep(
    std::vector<RankFindings> ranks,
    absl::FunctionRef<bool(const Finding&)> is_set_aside = [](const Finding&) { return false; });

}  // namespace tensortap::analysis
