// Writes and reads the cells of CSV files.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tensortap {

// Returns `text` as one cell on one line, quoted if need be. Text that a spreadsheet would run as a
// formula gains a leading apostrophe, so don't use this for numbers.
std::string CsvCell(std::string_view text);

// Returns the cells of one line, without their quotes.
std::vector<std::string> SplitCsvLine(std::string_view line);

}  // namespace tensortap
