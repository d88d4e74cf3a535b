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

// The tables of msprobe 8.1.2 and 26.2 differ in their columns, and in how they grade a row.
enum class Edition : std::uint8_t { k8, k26 };

// Returns the column titles, except NPU_Stack_Info and Data_name, which the caller appends.
std::vector<SheetCell> TitlesOf(TableMode mode, Edition edition);

struct Leaf {
  [[nodiscard]] std::string Name() const;
  [[nodiscard]] std::string Dtype() const;
  [[nodiscard]] std::string Shape() const;

  const Dump& dump;
  Id call;
  Id slot;
};

struct TableRow {
  Leaf tested;
  std::optional<Leaf> trusted;
  std::vector<SheetCell> cells = {};
  bool is_output = false;
  Fill fill = Fill::kPlain;
  // Highlight and Grade read the fields below.
  bool is_non_finite = false;
  std::optional<double> difference = {};
  std::optional<double> share_of_max = {};
  std::optional<double> cosine = {};
  std::optional<double> within_one_thousandth = {};
  std::optional<double> norm_error = {};
  std::optional<bool> has_same_checksum = {};
};

// A row of Edition::k26 lacks its last three cells until it is passed to Grade.
TableRow MakeRow(TableMode mode, Edition edition, const Leaf& tested,
                 const std::optional<Leaf>& trusted);

// Colours the rows of one record, and appends the reasons to each row's last cell, which must be
// Err_message.
void Highlight(std::span<TableRow> rows);

// Appends the cells Requires_grad Consistent, Result and Err_message to the rows of one record.
void Grade(TableMode mode, std::span<TableRow> rows);

}  // namespace tensortap::analysis
