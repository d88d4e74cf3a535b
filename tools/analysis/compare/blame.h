// Traces a difference to the call that caused it, which may run before the call where it shows.
#pragma once

#include <optional>

#include "tools/analysis/compare/alignment.h"
#include "tools/analysis/compare/finding.h"
#include "tools/analysis/compare/suspicions.h"

namespace tensortap::analysis {

Finding Blame(const Alignment& alignment, const Suspicion& suspicion);

// Returns the finding for a call that only `side` makes.
Finding UnpairedCallFinding(const Alignment& alignment, const Side& side, Id call);

// Finds the first tensor that requires a gradient in only one of the runs.
std::optional<Finding> FindGradientCut(const Alignment& alignment);

// Finds a parameter that has a gradient in only one run, or a step that ends early in one run.
std::optional<Finding> FindOmission(const Alignment& alignment);

// Finds the first optimizer call that computes something and has no partner.
std::optional<Finding> FindUnpairedUpdate(const Alignment& alignment);

}  // namespace tensortap::analysis
