// Finds work that one run leaves out, where no later call of the step could show it.
#pragma once

#include <optional>

#include "tools/analysis/align/alignment.h"
#include "tools/analysis/explain/finding.h"

namespace tensortap::analysis {

// Finds the first tensor that requires a gradient in only one of the runs.
std::optional<Finding> FindGradientCut(const Alignment& alignment);

// Finds a parameter that has a gradient in only one run, or a step that ends early in one run.
std::optional<Finding> FindOmission(const Alignment& alignment);

// Finds the first optimizer call that computes something and has no partner.
std::optional<Finding> FindUnpairedUpdate(const Alignment& alignment);

}  // namespace tensortap::analysis
