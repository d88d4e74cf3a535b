// Streams rows into an .xlsx file. Text is stored as inline strings, which are never formulas.
#ifndef TENSORTAP_TOOLS_ANALYSIS_MSPROBE_WORKBOOK_H_
#define TENSORTAP_TOOLS_ANALYSIS_MSPROBE_WORKBOOK_H_

#include <cstddef>
#include <cstdint>
#include <future>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tools/analysis/msprobe/zip_writer.h"

namespace tensortap::analysis {

// Empty text is an empty cell.
using SheetCell = std::variant<std::string, double>;

enum class Fill : std::uint8_t { kPlain, kYellow, kRed };

class Workbook {
 public:
  Workbook(const std::string& path, std::vector<SheetCell> header);

  // A full sheet is followed by another.
  void AddRow(std::span<const SheetCell> cells, Fill fill = Fill::kPlain);
  absl::Status Finish();

 private:
  void BeginSheet();
  void EndSheet();
  // Compresses the text so far while more is being made.
  void Flush();

  ZipWriter zip_;
  std::vector<SheetCell> header_;
  std::string text_;
  std::size_t sheets_ = 0;
  std::size_t rows_ = 0;
  std::future<void> compressing_;
};

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_MSPROBE_WORKBOOK_H_
