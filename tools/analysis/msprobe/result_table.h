// Builds msprobe's table for one pair of dumps, one record at a time.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "tools/analysis/align/alignment.h"
#include "tools/analysis/msprobe/table_row.h"

namespace tensortap::analysis {

struct TableOptions {
  Edition edition = Edition::k8;
  bool pairs_by_structure = false;  // If false, calls pair by name, as in msprobe.
  bool has_stacks = false;
  bool highlights = false;
  bool reads_tensor_files = true;  // If false, dumps of tensors give a table of statistics.
};

TableMode ModeOf(const Dump& dump);

class ResultTable {
 public:
  // `alignment` must outlive the table. InvalidArgument: the dumps have different tasks.
  static absl::StatusOr<ResultTable> Of(const Alignment& alignment, const TableOptions& options);

  [[nodiscard]] TableMode mode() const { return mode_; }
  [[nodiscard]] std::vector<SheetCell> Titles() const;
  // The table has the tested run's calls from 0 up to this one, which are those of dump.json.
  [[nodiscard]] Id CountRecords() const;
  [[nodiscard]] std::vector<TableRow> RowsOf(Id call) const;

 private:
  ResultTable(const Alignment& alignment, const TableOptions& options, TableMode mode)
      : alignment_(&alignment), options_(options), mode_(mode) {}

  const Alignment* alignment_;
  TableOptions options_;
  TableMode mode_;
};

}  // namespace tensortap::analysis
