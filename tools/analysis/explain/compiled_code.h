// Finds the module in which compiled code first goes wrong.
#pragma once

#include <optional>

#include "tools/analysis/align/alignment.h"
#include "tools/analysis/explain/finding.h"
#include "tools/analysis/judge/suspicions.h"

namespace tensortap::analysis {

// Returns nullopt unless one of the runs had a compiled region before the suspicion arose.
std::optional<Finding> BlameCompiledCode(const Alignment& alignment, const Suspicion& suspicion);

}  // namespace tensortap::analysis
