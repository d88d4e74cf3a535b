// Streams rows into an .xlsx file. Text is stored as inline strings, which are never formulas.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"

namespace tensortap::analysis {

// Empty text is an empty cell.
using SheetCell = std::variant<std::string, double>;

enum class Fill : std::uint8_t { kPlain, kYellow, kRed };

class Workbook {
 public:
  Workbook(std::string path, std::vector<SheetCell> header);

  // Starts another sheet when the current one is full. Finish reports any failure to write.
  void AddRow(std::span<const SheetCell> cells, Fill fill = Fill::kPlain);
  absl::Status Finish();

 private:
  void BeginSheet();
  void EndSheet();
  void FlushText();

  std::string path_;
  std::vector<SheetCell> header_;
  // libzip reads its inputs only when the archive is closed. Until then each sheet's XML waits in
  // a nameless file beside the workbook, so that it takes no memory.
  std::vector<std::unique_ptr<std::FILE, int (*)(std::FILE*)>> sheets_;
  std::string text_;      // The XML that has not yet been written to the last sheet's file.
  std::size_t rows_ = 0;  // The number of rows in the last sheet.
  int error_ = 0;         // The errno of the first failure.
};

}  // namespace tensortap::analysis
