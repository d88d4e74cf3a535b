// Writes msprobe's workbook for one pair of dumps.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "tools/analysis/align/alignment.h"

namespace tensortap::analysis {

struct TableOptions {
  bool pairs_by_structure = false;  // If false, calls pair by name, as in msprobe.
  bool has_stacks = false;
  bool highlights = false;
};

// Returns the number of the first output row of the record `wanted`, from 0, if it has one.
// InvalidArgument: the dumps have different tasks, or the file can't be written.
absl::StatusOr<std::optional<std::uint64_t>> WriteResultTable(const Alignment& alignment,
                                                              const TableOptions& options,
                                                              Id wanted, const std::string& path);

}  // namespace tensortap::analysis
