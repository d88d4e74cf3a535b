// What msprobe's `compare` and `nan_analyze` leave in their output folder.
#ifndef TENSORTAP_TOOLS_ANALYSIS_MSPROBE_RESULT_FILES_H_
#define TENSORTAP_TOOLS_ANALYSIS_MSPROBE_RESULT_FILES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/analysis/compare/comparison.h"
#include "tools/analysis/msprobe/request.h"
#include "tools/analysis/nan/search.h"

namespace tensortap::analysis {

struct ResultOptions {
  std::string folder;
  bool is_fuzzy = false;
  bool wants_stacks = false;
  bool highlights = false;
  bool advises = true;
};

// A workbook and an advisor's file for each pair of ranks. `comparison` gets our own verdict.
// Returns the paths.
absl::StatusOr<std::vector<std::string>> WriteCompareResults(const Request& request,
                                                             const ResultOptions& results,
                                                             ComparisonOptions options,
                                                             Comparison& comparison);

// For a search that found a birth. Returns the path.
absl::StatusOr<std::string> WriteAnomalyFile(const NanOrigin& origin, const std::string& folder);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_MSPROBE_RESULT_FILES_H_
