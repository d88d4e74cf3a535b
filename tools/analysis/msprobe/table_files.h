// Writes msprobe's table as a workbook or as CSV.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "tools/analysis/msprobe/result_table.h"

namespace tensortap::analysis {

// Returns the number of the first output row of the record `wanted`, from 0, if it has one.
absl::StatusOr<std::optional<std::uint64_t>> WriteWorkbook(const ResultTable& table, Id wanted,
                                                           const std::string& path);

absl::Status WriteCsv(const ResultTable& table, const std::string& path);

}  // namespace tensortap::analysis
