// Reads the input file of msprobe's `compare`, and writes the files that `compare` and
// `nan_analyze` leave in their output folder.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/analysis/compare/comparison.h"
#include "tools/analysis/msprobe/table_row.h"
#include "tools/analysis/nan/search.h"

namespace tensortap::analysis {

// Holds msprobe's compare.json.
struct Request {
  // InvalidArgument: the message names the file and the key.
  static absl::StatusOr<Request> Read(const std::string& path);

  Run tested;
  Run trusted;
  bool names_stack = false;
};

struct ResultOptions {
  enum class Format : std::uint8_t { kWorkbook, kCsv, kFirstDifference };

  std::string folder;
  Edition edition = Edition::k8;
  Format format = Format::kWorkbook;
  bool is_fuzzy = false;
  bool wants_stacks = false;
  bool highlights = false;
  bool advises = true;
};

// Writes a table, and perhaps an advisor file, for each pair of ranks, and returns their paths.
// Stores tensortap's own verdict in `comparison`.
absl::StatusOr<std::vector<std::string>> WriteCompareResults(const Request& request,
                                                             const ResultOptions& results,
                                                             ComparisonOptions options,
                                                             Comparison& comparison);

// Writes the file of `nan_analyze` for the origin that a search found, and returns its path.
absl::StatusOr<std::string> WriteAnomalyFile(const NanOrigin& origin, const std::string& folder);

}  // namespace tensortap::analysis
