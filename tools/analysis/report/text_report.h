// Formats the verdicts for a terminal.
#ifndef TENSORTAP_TOOLS_ANALYSIS_REPORT_TEXT_REPORT_H_
#define TENSORTAP_TOOLS_ANALYSIS_REPORT_TEXT_REPORT_H_

#include <string>

#include "tools/analysis/compare/comparison.h"
#include "tools/analysis/nan/search.h"

namespace tensortap::analysis {

// Returns the verdict as one sentence.
std::string HeadlineOf(const Comparison& comparison);

std::string TextReport(const Comparison& comparison);
std::string TextReport(const NanSearch& search);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_REPORT_TEXT_REPORT_H_
