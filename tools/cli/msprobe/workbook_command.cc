// Lets the Python tools write .xlsx files, through the hidden command `tensortap __workbook FILE`.
#include <cstdlib>
#include <iostream>
#include <optional>

#include "absl/strings/numbers.h"
#include "common/formats/json/json_document.h"
#include "tools/analysis/msprobe/workbook.h"
#include "tools/cli/msprobe/commands.h"

namespace tensortap {

int WriteWorkbook(const std::string& path) {
  std::optional<analysis::Workbook> workbook;
  for (std::string line; std::getline(std::cin, line);) {
    const absl::StatusOr<JsonValue> row = ParseJson(line);
    if (!row.ok()) return Fail(row.status());
    std::vector<analysis::SheetCell> cells;
    for (const JsonValue& cell : row->items) {
      double number = 0;
      if (cell.kind == JsonValue::Kind::kNumber && absl::SimpleAtod(cell.text, &number)) {
        cells.emplace_back(number);
      } else {
        cells.emplace_back(cell.kind == JsonValue::Kind::kNull ? "" : cell.text);
      }
    }
    if (workbook) {
      workbook->AddRow(cells);
    } else {
      workbook.emplace(path, std::move(cells));
    }
  }
  const absl::Status written = workbook ? workbook->Finish() : UsageError("No rows were given.");
  return written.ok() ? EXIT_SUCCESS : Fail(written);
}

}  // namespace tensortap
