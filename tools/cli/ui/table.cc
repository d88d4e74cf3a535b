#include "tools/cli/ui/table.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstddef>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/base/user_text.h"

namespace tensortap {
namespace {

// Returns the width in terminal columns. A Chinese character takes two, and a combining accent
// none.
std::size_t DisplayWidth(std::string_view text) {
  std::size_t width = 0;
  while (!text.empty()) {
    const auto [code, bytes] = FirstCharacter(text);
    width += code < 0 ? 1 : utf8proc_charwidth(code);
    text.remove_prefix(bytes);
  }
  return width;
}

}  // namespace

std::string FormatTable(const std::vector<Column>& columns,
                        const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::string> lines(rows.size() + 1);
  for (std::size_t column = 0; column < columns.size(); ++column) {
    std::vector<std::string> cells = {columns[column].title};
    for (const std::vector<std::string>& row : rows) {
      cells.push_back(row[column].empty() ? "-" : EscapeControls(row[column]));
    }
    std::size_t width = 0;
    for (const std::string& cell : cells) width = std::max(width, DisplayWidth(cell));
    for (std::size_t line = 0; line < lines.size(); ++line) {
      const std::string padding(width - DisplayWidth(cells[line]), ' ');
      lines[line] +=
          columns[column].align == Align::kLeft ? cells[line] + padding : padding + cells[line];
      lines[line] += "  ";
    }
  }
  std::string table;
  for (const std::string& line : lines) {
    absl::StrAppend(&table, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return table;
}

}  // namespace tensortap
