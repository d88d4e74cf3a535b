// Writes the JSON files of msprobe's `compare -da`, with the verdicts of tensortap's judge.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "tools/analysis/flow/place.h"
#include "tools/analysis/judge/judge.h"
#include "tools/analysis/msprobe/result_table.h"

namespace tensortap::analysis {

// Writes each record's rows, and whether its outputs are the same but for rounding.
absl::Status WriteRecordVerdicts(const ResultTable& table, const Judgement& judgement,
                                 const std::string& path);

// Returns the text of diff_analyze_*.json for the call at `place`, which has these rows.
std::string DescribeFirstDifference(const Place& place, const std::vector<SheetCell>& titles,
                                    const std::vector<TableRow>& rows);

}  // namespace tensortap::analysis
