// Builds one row of msprobe's table, for a slot of the tested run and its partner.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/formats/dump/reader/dump.h"
#include "tools/analysis/msprobe/workbook.h"

namespace tensortap::analysis {

enum class TableMode : std::uint8_t { kStatistics, kChecksums, kTensors };

// Returns the column titles, except NPU_Stack_Info and Data_name, which the caller appends.
std::vector<SheetCell> TitlesOf(TableMode mode);

struct Leaf {
  [[nodiscard]] std::string Name() const;

  const Dump& dump;
  Id call;
  Id slot;
};

struct TableRow {
  std::vector<SheetCell> cells;
  bool is_output = false;
  Fill fill = Fill::kPlain;
  // Highlight reads the fields below.
  bool is_non_finite = false;
  std::optional<double> difference = {};
  std::optional<double> share_of_max = {};
  std::optional<double> cosine = {};
  std::optional<double> within_one_thousandth = {};
};

TableRow MakeRow(TableMode mode, const Leaf& tested, const std::optional<Leaf>& trusted);

// Colours the rows of one record, and appends the reasons to each row's last cell, which must be
// Err_message.
void Highlight(std::span<TableRow> rows);

}  // namespace tensortap::analysis
