#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tensortap {

enum class Align : std::uint8_t { kLeft, kRight };

struct Column {
  std::string title;
  Align align;
};

// Returns the titles and rows as lines of aligned cells. Each row must have a cell for each column.
// Cells may hold any bytes, and an empty cell is shown as "-".
std::string FormatTable(const std::vector<Column>& columns,
                        const std::vector<std::vector<std::string>>& rows);

}  // namespace tensortap
