// Applies msprobe 26's rules for the column Result.

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tools/analysis/flow/operators.h"
#include "tools/analysis/msprobe/table_row.h"

namespace tensortap::analysis {
namespace {

struct Faults {
  std::vector<std::string_view> errors;
  std::vector<std::string_view> warnings;
};

std::optional<bool> RequiresGrad(const std::optional<Leaf>& leaf) {
  return leaf ? leaf->dump.slots[leaf->slot].requires_grad : std::nullopt;
}

// Memory that nothing has written differs from run to run, and may hold a NaN.
bool IsUnwritten(const Leaf& leaf) {
  const Dump& dump = leaf.dump;
  return dump.slots[leaf.slot].is_unwritten ||
         (dump.IsOutputAt(leaf.slot) &&
          OperatorOfStem(dump.StemOf(leaf.call), dump.calls[leaf.call].is_module).allocates);
}

void CheckChecksum(const TableRow& row, Faults& faults) {
  if (!row.trusted) {
    faults.warnings.emplace_back("The other run has no such value.");
  } else if (!row.has_same_checksum) {
    faults.warnings.emplace_back("The checksums are of different kinds.");
  } else if (!*row.has_same_checksum && !IsUnwritten(row.tested)) {
    faults.errors.emplace_back("The checksums differ.");
  }
}

void CheckValue(const TableRow& row, Faults& faults) {
  const Leaf& tested = row.tested;
  if (row.is_non_finite && !IsUnwritten(tested) &&
      (!row.trusted || row.trusted->dump.ValueAt(row.trusted->slot).is_finite())) {
    faults.errors.emplace_back("Only the target has a NaN or an Inf.");
  }
  if (!row.trusted) return;
  const Leaf& trusted = *row.trusted;
  if (RequiresGrad(tested) != RequiresGrad(trusted)) {
    faults.errors.emplace_back("requires_grad differs.");
  }
  const auto text_of = [](const Leaf& leaf) {
    return leaf.dump.strings[leaf.dump.ValueAt(leaf.slot).text];
  };
  if (!row.is_output && tested.Dtype().starts_with("<class") &&
      trusted.Dtype().starts_with("<class") && text_of(tested) != text_of(trusted)) {
    faults.errors.emplace_back("The argument differs.");
  }
  if (tested.Dtype() != trusted.Dtype()) faults.errors.emplace_back("The dtypes differ.");
  if (tested.Shape() != trusted.Shape()) faults.errors.emplace_back("The shapes differ.");
}

// Holds the worst of each metric among a record's inputs, or among its outputs.
struct Worst {
  double norm_error = 0;
  double cosine = 1;
  double within_one_thousandth = 1;
};

Worst WorstOf(std::span<const TableRow> rows, bool of_outputs) {
  Worst worst;
  for (const TableRow& row : rows) {
    if (row.is_output != of_outputs || IsUnwritten(row.tested)) continue;
    worst.norm_error = std::max(worst.norm_error, row.norm_error.value_or(0));
    worst.cosine = std::min(worst.cosine, row.cosine.value_or(1));
    worst.within_one_thousandth =
        std::min(worst.within_one_thousandth, row.within_one_thousandth.value_or(1));
  }
  return worst;
}

// Looks for an error that grows from the record's inputs to its outputs.
void CheckGrowth(std::span<const TableRow> rows, std::span<Faults> faults) {
  const auto first_output = std::ranges::find_if(rows, &TableRow::is_output);
  if (first_output == rows.end()) return;
  const Worst before = WorstOf(rows, /*of_outputs=*/false);
  const Worst after = WorstOf(rows, /*of_outputs=*/true);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].is_output && before.norm_error < 0.1 && rows[i].norm_error.value_or(0) > 0.5 &&
        !IsUnwritten(rows[i].tested)) {
      faults[i].errors.emplace_back("The norm is off by over half, from inputs within 10%.");
    }
  }
  Faults& first = faults[first_output - rows.begin()];
  if (before.within_one_thousandth > 0.9 && after.within_one_thousandth < 0.1) {
    first.errors.emplace_back("The share within a thousandth falls from over 0.9 to under 0.1.");
  }
  if (after.norm_error > (before.norm_error == 0 ? 0.1 : 10 * before.norm_error)) {
    first.warnings.emplace_back("The norm's relative error grows tenfold.");
  }
  if (before.cosine > 0.9 && before.cosine - after.cosine > 0.1) {
    first.warnings.emplace_back("The cosine falls by over 0.1.");
  }
}

// Returns a list in JSON.
std::string MessagesOf(const Faults& faults) {
  std::vector<std::string> items;
  items.reserve(faults.errors.size() + faults.warnings.size());
  for (const std::string_view text : faults.errors)
    items.push_back(absl::StrCat("\"error: ", text, "\""));
  for (const std::string_view text : faults.warnings)
    items.push_back(absl::StrCat("\"warning: ", text, "\""));
  return absl::StrCat("[", absl::StrJoin(items, ", "), "]");
}

}  // namespace

void Grade(TableMode mode, std::span<TableRow> rows) {
  std::vector<Faults> faults(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    (mode == TableMode::kChecksums ? CheckChecksum : CheckValue)(rows[i], faults[i]);
  }
  CheckGrowth(rows, faults);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    TableRow& row = rows[i];
    row.cells.emplace_back(RequiresGrad(row.tested) == RequiresGrad(row.trusted) ? "True"
                                                                                 : "False");
    row.cells.emplace_back(!faults[i].errors.empty()     ? "error"
                           : !faults[i].warnings.empty() ? "warning"
                                                         : "pass");
    row.cells.emplace_back(MessagesOf(faults[i]));
  }
}

}  // namespace tensortap::analysis
