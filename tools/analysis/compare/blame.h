// Turns a difference into the call that made it, which may be an earlier one than where it shows.
#ifndef TENSORTAP_TOOLS_ANALYSIS_COMPARE_BLAME_H_
#define TENSORTAP_TOOLS_ANALYSIS_COMPARE_BLAME_H_

#include <optional>

#include "tools/analysis/compare/alignment.h"
#include "tools/analysis/compare/finding.h"
#include "tools/analysis/compare/suspicions.h"

namespace tensortap::analysis {

Finding Blame(const Alignment& alignment, const Suspicion& suspicion);

// For a call that only that side has.
Finding UnpairedCallFinding(const Alignment& alignment, const Side& side, Id call);

// The first place where one run follows a tensor's gradient and the other doesn't.
std::optional<Finding> FindGradientCut(const Alignment& alignment);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_COMPARE_BLAME_H_
