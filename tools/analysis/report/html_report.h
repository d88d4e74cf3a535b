// Writes a self-contained page with the verdict, and every call of the step and rank that the
// verdict is about.
#ifndef TENSORTAP_TOOLS_ANALYSIS_REPORT_HTML_REPORT_H_
#define TENSORTAP_TOOLS_ANALYSIS_REPORT_HTML_REPORT_H_

#include <string>

#include "absl/status/status.h"
#include "tools/analysis/compare/comparison.h"

namespace tensortap::analysis {

// This reads and judges `comparison.focus` again.
absl::Status WriteHtmlReport(const Comparison& comparison, const ComparisonOptions& options,
                             const std::string& path);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_REPORT_HTML_REPORT_H_
