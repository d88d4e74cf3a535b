// Finds the differences that the training state names outright, such as another learning rate.
#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "tools/analysis/align/alignment.h"
#include "tools/analysis/explain/finding.h"
#include "tools/analysis/judge/judge.h"

namespace tensortap::analysis {

struct StateCause {
  Finding finding;
  // The cause explains what differs in these parameters, so they need no finding of their own.
  absl::flat_hash_set<std::string> parameters;
};

std::vector<StateCause> FindStateCauses(const Alignment& alignment, const Judgement& judgement);

}  // namespace tensortap::analysis
