#include "tools/analysis/msprobe/result_table.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace tensortap::analysis {
namespace {

std::string_view NameOf(TableMode mode) {
  return mode == TableMode::kTensors     ? "tensors"
         : mode == TableMode::kChecksums ? "checksums"
                                         : "statistics";
}

// msprobe 26 also pairs tensors of different shapes, and float64 with narrower floats.
bool AreAlike(const Form& a, const Form& b, Edition edition) {
  const double finest = edition == Edition::k8 ? 0x1p-24 : 0x1p-53;
  const auto is_float = [finest](const Form& form) {
    return EpsilonOf(form.element) >= finest && EpsilonOf(form.element) <= 0x1p-8;
  };
  return a.kind == b.kind && (a.shape == b.shape || edition == Edition::k26) &&
         (a.element == b.element || (is_float(a) && is_float(b)));
}

// Returns the partner of `call` in the trusted run, and fills `pairs` with one pair for each slot
// of `call`.
Id FindPartners(const Alignment& alignment, const TableOptions& options, Id call,
                std::vector<SlotPair>& pairs) {
  const bool by_structure = options.pairs_by_structure;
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
    pairs.push_back({found != slots.end() && AreAlike(trusted.FormAt(found->second),
                                                      tested.FormAt(slot), options.edition)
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

}  // namespace

TableMode ModeOf(const Dump& dump) {
  if (dump.task == "tensor") return TableMode::kTensors;
  return std::ranges::any_of(dump.values,
                             [](const Value& value) { return value.has(Value::kHasChecksum); })
             ? TableMode::kChecksums
             : TableMode::kStatistics;
}

absl::StatusOr<ResultTable> ResultTable::Of(const Alignment& alignment,
                                            const TableOptions& options) {
  const Dump& trusted = alignment.good.dump;
  const Dump& tested = alignment.bad.dump;
  const TableMode mode = ModeOf(tested);
  if (mode != ModeOf(trusted)) {
    return absl::InvalidArgumentError(absl::StrCat(
        tested.file, " holds ", NameOf(mode), ", but ", trusted.file, " holds ",
        NameOf(ModeOf(trusted)),
        ". Record both runs with the same config, or use `tensortap compare GOOD BAD`, which "
        "accepts dumps of different tasks."));
  }
  const bool skips_files = mode == TableMode::kTensors && !options.reads_tensor_files;
  return ResultTable(alignment, options, skips_files ? TableMode::kStatistics : mode);
}

std::vector<SheetCell> ResultTable::Titles() const {
  std::vector<SheetCell> titles = TitlesOf(mode_, options_.edition);
  if (options_.has_stacks) titles.emplace_back("NPU_Stack_Info");
  if (mode_ == TableMode::kTensors) titles.emplace_back("Data_name");
  return titles;
}

Id ResultTable::CountRecords() const {
  const Dump& tested = alignment_->bad.dump;
  // msprobe's own records come first.
  return static_cast<Id>(std::ranges::count(tested.calls | std::views::take(tested.record_count),
                                            Family::kMsprobes, &Call::family));
}

std::vector<TableRow> ResultTable::RowsOf(Id call) const {
  const Dump& tested = alignment_->bad.dump;
  std::vector<SlotPair> pairs;
  const Id partner = FindPartners(*alignment_, options_, call, pairs);
  std::vector<TableRow> rows;
  rows.reserve(pairs.size());
  for (const SlotPair pair : pairs) {
    rows.push_back(MakeRow(mode_, options_.edition, {tested, call, pair.bad},
                           pair.good == kNone
                               ? std::nullopt
                               : std::optional(Leaf{alignment_->good.dump, partner, pair.good})));
  }
  if (options_.edition == Edition::k26) Grade(mode_, rows);
  if (options_.highlights && mode_ != TableMode::kChecksums) Highlight(rows);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (options_.has_stacks)
      rows[i].cells.emplace_back(StackText(tested, i == 0 ? tested.calls[call].stack : kNone));
    if (mode_ == TableMode::kTensors) rows[i].cells.emplace_back(FileNames(*alignment_, pairs[i]));
  }
  return rows;
}

}  // namespace tensortap::analysis
