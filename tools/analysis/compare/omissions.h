// Finds work that one run leaves out, where no later call of the step could show it.
#ifndef TENSORTAP_TOOLS_ANALYSIS_COMPARE_OMISSIONS_H_
#define TENSORTAP_TOOLS_ANALYSIS_COMPARE_OMISSIONS_H_

#include <optional>

#include "tools/analysis/compare/alignment.h"
#include "tools/analysis/compare/finding.h"

namespace tensortap::analysis {

// Finds a parameter that has a gradient in only one run, or a step that ends early in one run.
std::optional<Finding> FindOmission(const Alignment& alignment);

// Finds the first optimizer call that computes something and has no partner.
std::optional<Finding> FindUnpairedUpdate(const Alignment& alignment);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_COMPARE_OMISSIONS_H_
