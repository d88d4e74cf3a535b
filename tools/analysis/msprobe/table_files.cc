#include "tools/analysis/msprobe/table_files.h"

#include <cmath>
#include <span>

#include "absl/strings/str_join.h"
#include "common/formats/csv/csv.h"
#include "common/formats/json/real_text.h"
#include "tools/analysis/report/output_file.h"

namespace tensortap::analysis {
namespace {

void AppendCsvCell(std::string* line, const SheetCell& cell) {
  const double* const number = std::get_if<double>(&cell);
  if (number == nullptr) {
    *line += CsvCell(std::get<std::string>(cell));
  } else if (std::isnan(*number)) {
    *line += "Nan";
  } else {
    // Without the space, a spreadsheet would read -inf as a formula.
    if (std::isinf(*number)) *line += ' ';
    *line += PythonReal(*number);
  }
}

std::string CsvLine(std::span<const SheetCell> cells) {
  return absl::StrJoin(cells, ",", AppendCsvCell) + "\n";
}

}  // namespace

absl::StatusOr<std::optional<std::uint64_t>> WriteWorkbook(const ResultTable& table, Id wanted,
                                                           const std::string& path) {
  Workbook workbook(path, table.Titles());
  std::optional<std::uint64_t> wanted_row;
  std::uint64_t count = 0;
  for (Id call = 0, end = table.CountRecords(); call < end; ++call) {
    const std::vector<TableRow> rows = table.RowsOf(call);
    for (const TableRow& row : rows) {
      if (call == wanted && !wanted_row &&
          (row.tested.dump.IsOutputAt(row.tested.slot) || &row == &rows.back()))
        wanted_row = count;
      workbook.AddRow(row.cells, row.fill);
      ++count;
    }
  }
  if (absl::Status status = workbook.Finish(); !status.ok()) return status;
  return wanted_row;
}

absl::Status WriteCsv(const ResultTable& table, const std::string& path) {
  OutputFile file(path);
  file.Append(CsvLine(table.Titles()));
  for (Id call = 0, end = table.CountRecords(); call < end; ++call) {
    for (const TableRow& row : table.RowsOf(call)) file.Append(CsvLine(row.cells));
  }
  return file.Finish();
}

}  // namespace tensortap::analysis
