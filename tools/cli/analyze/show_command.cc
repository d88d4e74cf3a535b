// Implements `tensortap show`.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/user_text.h"
#include "common/formats/csv/csv.h"
#include "common/formats/json/real_text.h"
#include "tools/analysis/dumps/dump_reader.h"
#include "tools/analysis/dumps/stages.h"
#include "tools/analysis/show/listing.h"
#include "tools/analysis/show/state_listing.h"
#include "tools/cli/analyze/dump_reading.h"
#include "tools/cli/ui/commands.h"
#include "tools/cli/ui/json_output.h"
#include "tools/cli/ui/progress.h"
#include "tools/cli/ui/table.h"

namespace tensortap {
namespace {

using analysis::Cell;
using analysis::Row;

constexpr std::int64_t kTableRows = 1000;
constexpr std::size_t kWidestValue = 120;

struct Flags {
  std::string run;
  std::optional<std::string> name;
  std::optional<std::vector<std::string>> conditions;
  std::int64_t limit = -1;
  SelectionFlags selection;
  bool tree = false;
  bool records = false;
  bool parameters = false;
  bool state = false;
  bool csv = false;
  bool json = false;
};

Json JsonOfCell(const Cell& cell) {
  if (const auto* const text = std::get_if<std::string>(&cell)) return *text;
  if (const auto* const count = std::get_if<std::int64_t>(&cell)) return *count;
  const double* const number = std::get_if<double>(&cell);
  if (number == nullptr) return nullptr;
  // JSON has no NaN or Infinity, so those are printed as strings.
  return std::isfinite(*number) ? Json(*number) : Json(PythonReal(*number));
}

class Printer {
 public:
  Printer(const Flags& flags, const analysis::Listing& listing)
      : flags_(flags),
        titles_(listing.titles),
        optional_titles_(listing.optional_titles),
        aligns_(titles_.size(), Align::kRight) {
    if (flags.csv) std::cout << absl::StrJoin(titles_, ",") << '\n';
    if (flags.json) std::cout << '[';
  }

  void Add(const Row& row) {
    if (flags_.json) {
      Json object;
      for (std::size_t i = 0; i < row.size(); ++i)
        object[std::string(titles_[i])] = JsonOfCell(row[i]);
      std::cout << std::exchange(separator_, ",") << "\n " << FormatJson(object);
      return;
    }
    std::vector<std::string> cells;
    cells.reserve(row.size());
    for (const Cell& cell : row) cells.push_back(TextOf(cell));
    if (flags_.csv) {
      std::cout << absl::StrJoin(cells, ",") << '\n';
    } else {
      KeepForTable(row, std::move(cells));
    }
  }

  void Finish() const {
    if (flags_.json) std::cout << "\n]\n";
    if (!flags_.json && !flags_.csv) std::cout << (rows_.empty() ? "Nothing matches.\n" : Table());
  }

 private:
  [[nodiscard]] std::string TextOf(const Cell& cell) const {
    if (const auto* const text = std::get_if<std::string>(&cell))
      return flags_.csv ? CsvCell(*text) : *text;
    if (const auto* const count = std::get_if<std::int64_t>(&cell)) return absl::StrCat(*count);
    const double* const number = std::get_if<double>(&cell);
    if (number == nullptr) return "";
    return flags_.csv || !std::isfinite(*number) ? PythonReal(*number) : absl::StrCat(*number);
  }

  void KeepForTable(const Row& row, std::vector<std::string> cells) {
    for (std::size_t i = 0; i < cells.size(); ++i) {
      if (titles_[i] == "depth") cells[i + 1].insert(0, 2 * std::get<std::int64_t>(row[i]), ' ');
      // The whole path is too wide for a terminal.
      if (titles_[i] == "source") cells[i].erase(0, cells[i].rfind('/') + 1);
      if (titles_[i] == "value") cells[i] = Abbreviated(cells[i], kWidestValue);
      if (std::holds_alternative<std::string>(row[i])) aligns_[i] = Align::kLeft;
    }
    rows_.push_back(std::move(cells));
  }

  [[nodiscard]] std::string Table() const {
    std::vector<Column> columns;
    std::vector<std::vector<std::string>> rows(rows_.size());
    for (std::size_t i = 0; i < titles_.size(); ++i) {
      const bool is_empty =
          std::ranges::all_of(rows_, [&](const auto& row) { return row[i].empty(); });
      if (titles_[i] == "depth" ||
          (is_empty && std::ranges::count(optional_titles_, titles_[i]) > 0))
        continue;
      columns.push_back({absl::AsciiStrToUpper(titles_[i]), aligns_[i]});
      for (std::size_t row = 0; row < rows.size(); ++row) rows[row].push_back(rows_[row][i]);
    }
    return FormatTable(columns, rows);
  }

  const Flags& flags_;
  std::vector<std::string_view> titles_;
  std::vector<std::string_view> optional_titles_;
  std::string_view separator_;
  std::vector<Align> aligns_;
  std::vector<std::vector<std::string>> rows_;
};

absl::StatusOr<analysis::Listing> ChooseListing(const Flags& flags) {
  if (flags.csv && flags.json) return UsageError("Give --csv or --json, not both.");
  if (flags.limit < -1) return UsageError("--limit takes a number of rows, or 0 for all.");
  if (flags.tree && (flags.records || flags.conditions))
    return UsageError("--tree lists modules, so it can't be combined with --records or --where.");
  if (std::ranges::count(std::array{flags.tree, flags.records, flags.parameters, flags.state},
                         true) > 1)
    return UsageError("Give only one of --tree, --records, --parameters and --state.");
  if (flags.tree) return analysis::ModuleListing();
  if (flags.parameters) return analysis::ParameterListing();
  if (flags.state) return analysis::StateListing();
  return flags.records || flags.name || flags.conditions ? analysis::TensorListing()
                                                         : analysis::SummaryListing();
}

struct ShownDumps {
  // Each has its stage's name, which is empty unless the run is a folder of stages.
  std::vector<std::pair<std::string, analysis::Source>> sources;
  std::uint64_t bytes = 0;
};

absl::StatusOr<ShownDumps> FindShownDumps(const Flags& flags) {
  const absl::StatusOr<analysis::Selection> selection = flags.selection.Parse();
  if (!selection.ok()) return selection.status();
  const auto stages = analysis::FindStagesOrRun(flags.run, *selection);
  if (!stages.ok()) return stages.status();
  ShownDumps dumps;
  for (const auto& [stage, run] : *stages) {
    dumps.bytes += run.Bytes();
    for (const analysis::Source& source : run.sources)
      dumps.sources.emplace_back(stage.name, source);
  }
  return dumps;
}

std::int64_t RowLimitOf(const Flags& flags) {
  if (flags.limit >= 0) return flags.limit;
  return flags.csv || flags.json ? 0 : kTableRows;
}

int Show(const Flags& flags) {
  absl::StatusOr<analysis::Listing> listing = ChooseListing(flags);
  if (!listing.ok()) return Fail(listing.status());
  const auto filter = analysis::RowFilter::Parse(
      flags.name.value_or(""), flags.conditions.value_or(std::vector<std::string>()));
  if (!filter.ok()) return Fail(filter.status());
  const absl::StatusOr<ShownDumps> dumps = FindShownDumps(flags);
  if (!dumps.ok()) return Fail(dumps.status());
  if (!dumps->sources.front().first.empty())
    listing->titles.insert(listing->titles.begin(), "stage");
  const std::int64_t limit = RowLimitOf(flags);
  Progress progress(dumps->bytes);
  Printer printer(flags, *listing);
  std::int64_t rows = 0;
  const auto is_cut = [&] { return limit > 0 && rows > limit; };
  int exit_status = EXIT_SUCCESS;
  for (const auto& shown : dumps->sources) {
    const std::string& stage = shown.first;
    const analysis::Source& source = shown.second;
    const auto dump = analysis::ReadDump(source, progress.Listener());
    progress.Clear();
    if (!dump.ok()) {
      exit_status = Fail(dump.status());
      continue;
    }
    listing->list(**dump, *filter, [&](Row row) {
      ++rows;
      if (!stage.empty()) row.insert(row.begin(), stage);
      if (!is_cut()) printer.Add(row);
      return !is_cut();
    });
    if (listing->titles.back() != "state" && !(*dump)->gaps.empty())
      Warn(absl::StrCat(source.file, " is incomplete: ", (*dump)->gaps.front()));
    if (is_cut()) break;
  }
  if (rows > 0 || exit_status == EXIT_SUCCESS || flags.json) printer.Finish();
  if (is_cut())
    Warn(absl::StrCat("These are the first ", limit, " rows. Add --limit 0 to see them all."));
  return exit_status;
}

}  // namespace

Command ShowCommand() {
  const auto flags = std::make_shared<Flags>();
  return {.name = "show",
          .help = "List a dump's steps and ranks, its modules, its tensors, or its training state",
          .arguments = flags->selection.AppendTo(
              {{.name = "RUN",
                .help = "A dump path, the folder of one step or one rank in it, a dump.json, or a "
                        "folder of stages as verl writes",
                .value = &flags->run},
               {.name = "--tree", .help = "List the modules as a tree", .value = &flags->tree},
               {.name = "--records",
                .help = "List each record's tensors, in the order of execution",
                .value = &flags->records},
               {.name = "--parameters",
                .help = "List each parameter's weight, gradient, update and optimizer state",
                .value = &flags->parameters},
               {.name = "--state",
                .help = "List the rest of the training state: the environment, the model's inputs "
                        "and outputs, the losses, the optimizer's settings and the buffers",
                .value = &flags->state},
               {.name = "--name",
                .help = "List only the records whose names contain this text, or match this "
                        "pattern if it has * or ?",
                .value = &flags->name,
                .value_name = "TEXT"},
               {.name = "--where",
                .help = "List only the tensors that meet all of these conditions, such as nan, "
                        "output, dtype=float16 "
                        "or 'norm>100'",
                .value = &flags->conditions,
                .value_name = "CONDITION"},
               {.name = "--limit",
                .help = "Print at most N rows, or all rows if N is 0. Default: 1000 for a table, "
                        "and all for CSV or JSON",
                .value = &flags->limit,
                .value_name = "N"},
               {.name = "--csv", .help = "Print CSV instead of a table", .value = &flags->csv},
               {.name = "--json", .help = "Print JSON instead of a table", .value = &flags->json}}),
          .run = [flags] { return Show(*flags); }};
}

}  // namespace tensortap
