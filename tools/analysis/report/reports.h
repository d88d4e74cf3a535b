// Formats the verdicts of `compare` and `nan`.

#pragma once

#include <string>

#include "absl/status/status.h"
#include "tools/analysis/compare/comparison.h"
#include "tools/analysis/nan/search.h"

namespace tensortap::analysis {

// Returns the verdict as one sentence.
std::string HeadlineOf(const Comparison& comparison);

// These format a verdict for a terminal. Unless `lists_all_layers`, it lists only the few layers
// that add the most error.
std::string TextReport(const Comparison& comparison, bool lists_all_layers = false);
std::string TextReport(const NanSearch& search);

// docs/guides/compare.md lists the keys.
std::string JsonReport(const Comparison& comparison);
std::string JsonReport(const NanSearch& search);

// Writes a self-contained page with the verdict, and every call of the step and rank that the
// verdict is about. This reads and judges `comparison.focus` again.
absl::Status WriteHtmlReport(const Comparison& comparison, const ComparisonOptions& options,
                             const std::string& path);

}  // namespace tensortap::analysis
