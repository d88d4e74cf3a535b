// Applies msprobe's rules for colouring rows.

#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tools/analysis/msprobe/table_row.h"

namespace tensortap::analysis {
namespace {

void Mark(TableRow& row, Fill fill, std::string_view why) {
  row.fill = std::max(row.fill, fill);
  auto& message = std::get<std::string>(row.cells.back());
  if (!absl::StrContains(message, why)) absl::StrAppend(&message, message.empty() ? "" : " ", why);
}

double Magnitude(double difference) { return std::log10(std::max(difference, 1.0)); }

void MarkAgainst(const TableRow& input, TableRow& output) {
  if (!input.difference || !output.difference) return;
  if (Magnitude(*output.difference) - Magnitude(*input.difference) >= 1)
    Mark(output, Fill::kYellow, "The largest difference grows tenfold.");
  if (input.share_of_max && output.share_of_max) {
    if (*output.share_of_max > 0.5) Mark(output, Fill::kRed, "The maximum is off by over half.");
    if (*output.share_of_max > 0.1 && *input.share_of_max < 0.01)
      Mark(output, Fill::kYellow, "The maximum is off by over 10%, from an input within 1%.");
  }
  if (!input.cosine || !output.cosine) return;
  const double before = *input.within_one_thousandth;
  const double after = *output.within_one_thousandth;
  if (before > 0.9 && after < 0.6)
    Mark(output, Fill::kRed, "The share within a thousandth falls from over 0.9 to under 0.6.");
  if (before - after > 0.1)
    Mark(output, Fill::kYellow, "The share within a thousandth falls by over 0.1.");
  if (*input.cosine - *output.cosine > 0.1)
    Mark(output, Fill::kYellow, "The cosine falls by over 0.1.");
}

}  // namespace

void Highlight(std::span<TableRow> rows) {
  for (TableRow& row : rows) {
    if (row.is_non_finite) Mark(row, Fill::kRed, "It has a NaN or an Inf.");
    if (row.difference.value_or(0) > 1e10) Mark(row, Fill::kRed, "The difference is over 1e10.");
    if (!row.is_output) continue;
    for (const TableRow& input : rows) {
      if (!input.is_output) MarkAgainst(input, row);
    }
  }
}

}  // namespace tensortap::analysis
