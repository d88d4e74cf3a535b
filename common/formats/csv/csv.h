// Cells of the CSV files that we write, and of mapping.csv.
#ifndef TENSORTAP_COMMON_FORMATS_CSV_CSV_H_
#define TENSORTAP_COMMON_FORMATS_CSV_CSV_H_

#include <string>
#include <string_view>
#include <vector>

namespace tensortap {

// Any text as one cell on one line, quoted if need be. Text that a spreadsheet would run as a
// formula gains an apostrophe, so this is not for numbers.
std::string CsvCell(std::string_view text);

// The cells of one line, without their quotes.
std::vector<std::string> SplitCsvLine(std::string_view line);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_FORMATS_CSV_CSV_H_
