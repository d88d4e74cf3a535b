// Formats the verdicts as JSON. docs/guides/compare.md lists the keys.
#ifndef TENSORTAP_TOOLS_ANALYSIS_REPORT_JSON_REPORT_H_
#define TENSORTAP_TOOLS_ANALYSIS_REPORT_JSON_REPORT_H_

#include <string>

#include "tools/analysis/compare/comparison.h"
#include "tools/analysis/nan/search.h"

namespace tensortap::analysis {

std::string JsonReport(const Comparison& comparison);
std::string JsonReport(const NanSearch& search);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_REPORT_JSON_REPORT_H_
