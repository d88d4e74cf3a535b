// Traces a difference to the call that caused it, which may run before the call where it shows.
#pragma once

#include "tools/analysis/align/alignment.h"
#include "tools/analysis/explain/finding.h"
#include "tools/analysis/judge/suspicions.h"

namespace tensortap::analysis {

Finding Blame(const Alignment& alignment, const Suspicion& suspicion);

// If a call that only one run makes went into one of these tensors, returns the finding for it.
std::optional<Finding> BlameUnpairedSource(const Alignment& alignment, SlotPair slots);

}  // namespace tensortap::analysis
