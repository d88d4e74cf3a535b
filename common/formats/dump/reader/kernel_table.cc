#include "common/formats/dump/reader/kernel_table.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/spelling.h"
#include "common/base/text_file.h"
#include "common/formats/csv/csv.h"
#include "common/formats/dump/reader/whole_number.h"

namespace tensortap::analysis {
namespace {

constexpr std::size_t kMaxTableBytes = std::size_t{1} << 30;

class Row {
 public:
  Row(const std::vector<std::string>& titles, std::string_view line)
      : titles_(titles), cells_(SplitCsvLine(line)) {}

  [[nodiscard]] bool is_whole() const { return cells_.size() >= titles_.size(); }

  std::string_view operator[](std::string_view title) const {
    const std::size_t column = std::ranges::find(titles_, title) - titles_.begin();
    return column < titles_.size() ? absl::StripAsciiWhitespace(cells_[column]) : "";
  }

 private:
  const std::vector<std::string>& titles_;
  std::vector<std::string> cells_;
};

std::optional<std::vector<std::int64_t>> ShapeOf(const Row& row) {
  std::vector<std::int64_t> shape;
  // CANN writes a scalar's shape as a dash.
  if (row["shape"] == "-") return shape;
  for (const std::string_view word :
       absl::StrSplit(row["shape"], absl::ByAnyChar("()[]x, "), absl::SkipEmpty())) {
    const std::optional<std::int64_t> size = WholeNumber(word);
    if (!size) return std::nullopt;
    shape.push_back(*size);
  }
  return shape;
}

std::optional<double> NumberIn(std::string_view cell) {
  if (cell == "True" || cell == "False") return cell == "True" ? 1 : 0;
  double number = 0;
  return absl::SimpleAtod(cell, &number) ? std::optional(number) : std::nullopt;
}

std::string SideOf(const Row& row) {
  return FoldWord(row["io"].empty() ? row["input/output"] : row["io"]);
}

// Names the first cell that would be misread, if there is one. A word such as NA is no statistic,
// but digits in a form such as 1,234.5 are one that would go missing.
std::string UnreadableCell(const Row& row) {
  const auto name = [](std::string_view what, std::string_view cell) {
    return absl::StrCat("the ", what, " \"", cell, "\"");
  };
  if (!ShapeOf(row)) return name("shape", row["shape"]);
  if (!WholeNumber(row["slot"])) return name("slot", row["slot"]);
  if (SideOf(row).empty()) return "no IO cell";
  for (const char* title : {"maxvalue", "minvalue", "avgvalue", "l2normvalue"}) {
    const auto is_of_number = [](char c) {
      return absl::ascii_isdigit(c) || !absl::ascii_isascii(c);
    };
    if (!NumberIn(row[title]) && std::ranges::any_of(row[title], is_of_number))
      return name("statistic", row[title]);
  }
  return "";
}

// UnreadableCell must have accepted the row.
Slot SlotOf(const Row& row, Dump& dump) {
  Value value{.form = dump.AddForm(Kind::kTensor, "ascend.Tensor", row["datatype"], *ShapeOf(row))};
  value.SetExtremes(NumberIn(row["maxvalue"]), NumberIn(row["minvalue"]));
  value.Set(&Value::mean, Value::kHasMean, NumberIn(row["avgvalue"]));
  value.Set(&Value::norm, Value::kHasNorm, NumberIn(row["l2normvalue"]));
  const std::string_view checksum = row["md5value"].empty() ? row["md5"] : row["md5value"];
  if (absl::SimpleHexAtoi(checksum.substr(0, 8), &value.checksum))
    value.flags |= Value::kHasChecksum;
  const std::string side = SideOf(row);
  return {dump.strings.Intern(absl::StrCat(side, ".", *WholeNumber(row["slot"]))),
          dump.AddValue(value), side == "output" ? Role::kOutput : Role::kInput, std::nullopt};
}

absl::StatusOr<std::vector<std::string>> ReadTitles(std::string_view line,
                                                    const std::string& file) {
  std::vector<std::string> titles;
  for (const std::string& title : SplitCsvLine(line)) titles.push_back(FoldWord(title));
  for (const char* needed : {"Op Name", "Shape"}) {
    if (std::ranges::count(titles, FoldWord(needed)) != 0) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("Can't read ", file, ": its first line has no column \"", needed,
                     "\". Give a kernel dump's statistic.csv, with commas between its cells."));
  }
  return titles;
}

}  // namespace

absl::Status ReadKernelTable(Dump& dump) {
  const absl::StatusOr<std::string> text = ReadUserText("The table", dump.file, kMaxTableBytes);
  if (!text.ok()) return absl::InvalidArgumentError(text.status().message());
  dump.task = "statistics";
  dump.level = "L2";
  std::vector<std::string> titles;
  std::map<std::string, int> runs;
  std::string last_stem;
  int line_number = 0;
  for (std::string_view line :
       absl::StrSplit(*text, absl::StrContains(*text, '\n') ? '\n' : '\r')) {
    ++line_number;
    line = absl::StripAsciiWhitespace(line);
    if (line.find_first_not_of(',') == std::string_view::npos) continue;
    if (titles.empty()) {
      absl::StatusOr<std::vector<std::string>> read = ReadTitles(line, dump.file);
      if (!read.ok()) return read.status();
      titles = *std::move(read);
      continue;
    }
    const Row row(titles, line);
    if (!row.is_whole() || row["opname"].empty()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "Can't read ", dump.file, ": line ", line_number,
          " is cut short, or has no \"Op Name\". Give a kernel dump's statistic.csv."));
    }
    const std::string stem =
        absl::StrCat("Kernel.", row["optype"], ".",
                     absl::StrReplaceAll(row["opname"], {{"/", "_"}, {".", "_"}}));
    if (const std::string cell = UnreadableCell(row); !cell.empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat("Can't read ", dump.file, ": line ", line_number, " has ", cell,
                       ". Give the table as it was dumped, and not as a spreadsheet saved it."));
    }
    const Slot slot = SlotOf(row, dump);
    const auto is_taken = [&](Id other) { return dump.slots[other].path == slot.path; };
    if (stem != last_stem ||
        std::ranges::any_of(dump.SlotsOf(static_cast<Id>(dump.calls.size() - 1)), is_taken)) {
      Call& call = dump.calls[dump.AddCall(absl::StrCat(stem, ".", runs[stem]++, ".forward"))];
      call.is_recorded = true;
      call.first_slot = static_cast<Id>(dump.slots.size());
      last_stem = stem;
    }
    dump.slots.push_back(slot);
    ++dump.calls.back().slot_count;
  }
  if (titles.empty())
    return absl::InvalidArgumentError(absl::StrCat("Can't read ", dump.file, ": it is empty."));
  return absl::OkStatus();
}

}  // namespace tensortap::analysis
