// Finds work that one run leaves out, where no later call of the step could show it.
#ifndef TENSORTAP_TOOLS_ANALYSIS_COMPARE_OMISSIONS_H_
#define TENSORTAP_TOOLS_ANALYSIS_COMPARE_OMISSIONS_H_

#include <optional>

#include "tools/analysis/compare/alignment.h"
#include "tools/analysis/compare/finding.h"

namespace tensortap::analysis {

// A parameter without a gradient, or a step that ends before its partner does.
std::optional<Finding> FindOmission(const Alignment& alignment);

// The first of the optimizer's calls that computes and has no partner.
std::optional<Finding> FindUnpairedUpdate(const Alignment& alignment);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_COMPARE_OMISSIONS_H_
