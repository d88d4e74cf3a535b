// Compares two runs that were recorded with --tokens.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tools/analysis/compare/comparison.h"

namespace tensortap::analysis {

// `by_call` compares the runs in the usual way, which is needed for whatever follows their forward
// passes. If both runs are one, its generation is compared with its other passes.
absl::StatusOr<Comparison> CompareByToken(const Run& good, const Run& bad,
                                          const ComparisonOptions& options,
                                          absl::FunctionRef<absl::StatusOr<Comparison>()> by_call);

}  // namespace tensortap::analysis
