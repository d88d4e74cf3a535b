#include "tools/cli/ui/table.h"

#include <algorithm>
#include <clocale>
#include <cstddef>
#include <cstdlib>
#include <cwchar>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/base/user_text.h"

namespace tensortap {
namespace {

// A Chinese character takes two of a terminal's columns, and an accent none.
std::size_t DisplayWidth(const std::string& text) {
  static auto* const utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (utf8 == nullptr) return CountCharacters(text);
  auto* const previous = uselocale(utf8);
  std::wstring wide(text.size() + 1, L'\0');
  std::mbstowcs(wide.data(), text.c_str(), text.size());
  const int width = wcswidth(wide.c_str(), wide.size());
  uselocale(previous);
  return width < 0 ? CountCharacters(text) : static_cast<std::size_t>(width);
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
