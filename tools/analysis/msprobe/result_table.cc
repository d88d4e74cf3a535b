#include "tools/analysis/msprobe/result_table.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "tools/analysis/msprobe/table_row.h"

namespace tensortap::analysis {
namespace {

TableMode ModeOf(const Dump& dump) {
  if (dump.task == "tensor") return TableMode::kTensors;
  return std::ranges::any_of(dump.values,
                             [](const Value& value) { return value.has(Value::kHasChecksum); })
             ? TableMode::kChecksums
             : TableMode::kStatistics;
}

std::string_view NameOf(TableMode mode) {
  return mode == TableMode::kTensors     ? "tensors"
         : mode == TableMode::kChecksums ? "checksums"
                                         : "statistics";
}

bool AreAlike(const Form& a, const Form& b) {
  const auto is_float = [](const Form& form) {
    return EpsilonOf(form.element) >= 0x1p-24 && EpsilonOf(form.element) <= 0x1p-8;
  };
  return a.kind == b.kind && a.shape == b.shape &&
         (a.element == b.element || (is_float(a) && is_float(b)));
}

// Returns the partner of `call` in the trusted run, and fills `pairs` with one pair for each slot
// of `call`.
Id FindPartners(const Alignment& alignment, bool by_structure, Id call,
                std::vector<SlotPair>& pairs) {
  const Dump& trusted = alignment.good.dump;
  const Dump& tested = alignment.bad.dump;
  const Id partner =
      by_structure ? alignment.bad.partners[call] : trusted.FindCall(tested.NameOf(call));
  if (by_structure && partner < trusted.record_count) {
    alignment.PairSlots(call, pairs);
    std::erase_if(pairs, [](SlotPair pair) { return pair.bad == kNone; });
    return partner;
  }
  absl::flat_hash_map<std::string_view, Id> slots;
  if (partner < trusted.record_count) {
    for (const Id slot : trusted.SlotsOf(partner)) slots.emplace(trusted.PathAt(slot), slot);
  }
  pairs.clear();
  for (const Id slot : tested.SlotsOf(call)) {
    const auto found = slots.find(tested.PathAt(slot));
    pairs.push_back(
        {found != slots.end() && AreAlike(trusted.FormAt(found->second), tested.FormAt(slot))
             ? found->second
             : kNone,
         slot});
  }
  return partner;
}

// Formats a stack as Python prints a list of strings.
std::string StackText(const Dump& dump, Id stack) {
  if (stack == kNone) return "N/A";
  std::string text;
  for (const Id id : dump.stacks[stack]) {
    // msprobe writes the list as Python prints it, and Python picks the quote that needs no escape.
    const std::string_view frame = dump.strings[id];
    const bool has_only_single = absl::StrContains(frame, '\'') && !absl::StrContains(frame, '"');
    const std::string quote = has_only_single ? "\"" : "'";
    const std::string escaped = absl::StrReplaceAll(
        frame, {{"\\", "\\\\"}, {"\n", "\\n"}, {"\t", "\\t"}, {quote, "\\" + quote}});
    absl::StrAppend(&text, text.empty() ? "" : ", ", quote, escaped, quote);
  }
  return absl::StrCat("[", text, "]");
}

std::string FileNames(const Alignment& alignment, SlotPair pair) {
  const auto name_of = [](const Dump& dump, Id slot) {
    return slot == kNone ? "N/A" : dump.FileAt(slot).empty() ? "-1" : dump.FileAt(slot);
  };
  return absl::StrCat("['", name_of(alignment.bad.dump, pair.bad), "', '",
                      name_of(alignment.good.dump, pair.good), "']");
}

std::vector<TableRow> RowsOf(const Alignment& alignment, TableMode mode, Id call, Id partner,
                             const std::vector<SlotPair>& pairs) {
  std::vector<TableRow> rows(pairs.size());
  std::ranges::transform(pairs, rows.begin(), [&](SlotPair pair) {
    return MakeRow(mode, {alignment.bad.dump, call, pair.bad},
                   pair.good == kNone
                       ? std::nullopt
                       : std::optional(Leaf{alignment.good.dump, partner, pair.good}));
  });
  return rows;
}

}  // namespace

absl::StatusOr<std::optional<std::uint64_t>> WriteResultTable(const Alignment& alignment,
                                                              const TableOptions& options,
                                                              Id wanted, const std::string& path) {
  const Dump& trusted = alignment.good.dump;
  const Dump& tested = alignment.bad.dump;
  const TableMode mode = ModeOf(tested);
  if (mode != ModeOf(trusted)) {
    return absl::InvalidArgumentError(
        absl::StrCat(tested.file, " holds ", NameOf(mode), ", but ", trusted.file, " holds ",
                     NameOf(ModeOf(trusted)),
                     ". Record both runs with the same config, or use `tensortap compare`, which "
                     "accepts dumps of different tasks."));
  }
  std::vector<SheetCell> titles = TitlesOf(mode);
  if (options.has_stacks) titles.emplace_back("NPU_Stack_Info");
  if (mode == TableMode::kTensors) titles.emplace_back("Data_name");
  Workbook workbook(path, std::move(titles));
  std::optional<std::uint64_t> wanted_row;
  std::uint64_t count = 0;
  std::vector<SlotPair> pairs;
  // msprobe's own records come first.
  const auto records = static_cast<Id>(std::ranges::count(
      tested.calls | std::views::take(tested.record_count), Family::kMsprobes, &Call::family));
  for (Id call = 0; call < records; ++call) {
    const Id partner = FindPartners(alignment, options.pairs_by_structure, call, pairs);
    std::vector<TableRow> rows = RowsOf(alignment, mode, call, partner, pairs);
    if (options.highlights && mode != TableMode::kChecksums) Highlight(rows);
    for (std::size_t i = 0; i < rows.size(); ++i, ++count) {
      if (call == wanted && !wanted_row &&
          (tested.IsOutputAt(pairs[i].bad) || i + 1 == rows.size()))
        wanted_row = count;
      if (options.has_stacks)
        rows[i].cells.emplace_back(StackText(tested, i == 0 ? tested.calls[call].stack : kNone));
      if (mode == TableMode::kTensors) rows[i].cells.emplace_back(FileNames(alignment, pairs[i]));
      workbook.AddRow(rows[i].cells, rows[i].fill);
    }
  }
  if (absl::Status status = workbook.Finish(); !status.ok()) return status;
  return wanted_row;
}

}  // namespace tensortap::analysis
