// `tensortap show`.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/formats/csv/csv.h"
#include "common/formats/json/json_document.h"
#include "common/formats/json/real_text.h"
#include "tools/analysis/dumps/dump_reader.h"
#include "tools/analysis/show/listing.h"
#include "tools/cli/analyze/commands.h"
#include "tools/cli/analyze/dump_reading.h"
#include "tools/cli/ui/command.h"
#include "tools/cli/ui/table.h"

namespace tensortap {
namespace {

using analysis::Cell;
using analysis::Row;

constexpr std::int64_t kTableRows = 1000;

struct Flags {
  std::string run;
  std::optional<std::string> name;
  std::optional<std::vector<std::string>> conditions;
  std::int64_t limit = -1;
  SelectionFlags selection;
  bool tree = false;
  bool records = false;
  bool csv = false;
  bool json = false;
};

class Printer {
 public:
  Printer(const Flags& flags, std::vector<std::string_view> titles)
      : flags_(flags), titles_(std::move(titles)) {
    if (flags.csv) std::cout << absl::StrJoin(titles_, ",") << '\n';
    if (flags.json) std::cout << '[';
  }

  void Add(const Row& row) {
    std::vector<std::string> cells;
    cells.reserve(row.size());
    for (const Cell& cell : row) cells.push_back(TextOf(cell));
    if (flags_.csv) {
      std::cout << absl::StrJoin(cells, ",") << '\n';
    } else if (flags_.json) {
      for (std::size_t i = 0; i < cells.size(); ++i)
        cells[i] = absl::StrCat("\"", titles_[i], "\": ", cells[i]);
      std::cout << std::exchange(separator_, ",") << "\n {" << absl::StrJoin(cells, ", ") << '}';
    } else {
      KeepForTable(row, std::move(cells));
    }
  }

  void Finish() const {
    if (flags_.json) std::cout << "\n]\n";
    if (!flags_.json && !flags_.csv)
      std::cout << (rows_.empty() ? "Nothing fits.\n" : FormatTable(columns_, rows_));
  }

 private:
  [[nodiscard]] std::string TextOf(const Cell& cell) const {
    if (const auto* const text = std::get_if<std::string>(&cell))
      return flags_.json ? QuoteJson(*text) : flags_.csv ? CsvCell(*text) : *text;
    if (const auto* const count = std::get_if<std::int64_t>(&cell)) return absl::StrCat(*count);
    const double* const number = std::get_if<double>(&cell);
    if (number == nullptr) return flags_.json ? "null" : "";
    if (!std::isfinite(*number))
      return flags_.json ? QuoteJson(PythonReal(*number)) : PythonReal(*number);
    return flags_.json || flags_.csv ? PythonReal(*number) : absl::StrCat(*number);
  }

  void KeepForTable(const Row& row, std::vector<std::string> cells) {
    std::vector<std::string>& kept = rows_.emplace_back();
    for (std::size_t i = 0; i < cells.size(); ++i) {
      if (titles_[i] == "depth") {
        cells[i + 1].insert(0, 2 * std::get<std::int64_t>(row[i]), ' ');
        continue;
      }
      // The whole path is too wide for a terminal.
      kept.push_back(titles_[i] == "source" ? cells[i].substr(cells[i].rfind('/') + 1) : cells[i]);
      if (rows_.size() == 1)
        columns_.push_back(
            {absl::AsciiStrToUpper(titles_[i]),
             std::holds_alternative<std::string>(row[i]) ? Align::kLeft : Align::kRight});
    }
  }

  const Flags& flags_;
  std::vector<std::string_view> titles_;
  std::string_view separator_;
  std::vector<Column> columns_;
  std::vector<std::vector<std::string>> rows_;
};

absl::StatusOr<analysis::Listing> ChooseListing(const Flags& flags) {
  if (flags.csv && flags.json) return absl::InvalidArgumentError("Give --csv or --json, not both.");
  if (flags.limit < -1)
    return absl::InvalidArgumentError("--limit takes a number of rows, or 0 for all.");
  if (flags.tree && (flags.records || flags.conditions))
    return absl::InvalidArgumentError(
        "--tree lists modules, so it can't go with --records or --where.");
  if (flags.tree) return analysis::ModuleListing();
  return flags.records || flags.name || flags.conditions ? analysis::TensorListing()
                                                         : analysis::SummaryListing();
}

int Show(const Flags& flags) {
  const absl::StatusOr<analysis::Listing> listing = ChooseListing(flags);
  if (!listing.ok()) return Fail(listing.status());
  const auto filter = analysis::RowFilter::Parse(
      flags.name.value_or(""), flags.conditions.value_or(std::vector<std::string>()));
  if (!filter.ok()) return Fail(filter.status());
  const absl::StatusOr<analysis::Run> run = flags.selection.Find(flags.run);
  if (!run.ok()) return Fail(run.status());
  const std::int64_t limit = flags.limit >= 0          ? flags.limit
                             : flags.csv || flags.json ? 0
                                                       : kTableRows;
  ReadingProgress progress(run->Bytes());
  Printer printer(flags, listing->titles);
  std::int64_t rows = 0;
  const auto is_cut = [&] { return limit > 0 && rows > limit; };
  int exit_status = EXIT_SUCCESS;
  for (const analysis::Source& source : run->sources) {
    const auto dump = analysis::ReadDump(source, progress.Listener());
    progress.Clear();
    if (!dump.ok()) {
      exit_status = Fail(dump.status());
      continue;
    }
    listing->list(**dump, *filter, [&](const Row& row) {
      ++rows;
      if (!is_cut()) printer.Add(row);
      return !is_cut();
    });
    if (listing->titles.back() != "state" && !(*dump)->gaps.empty())
      Warn(absl::StrCat(source.file, " is incomplete: ", (*dump)->gaps.front()));
    if (is_cut()) break;
  }
  if (rows > 0 || exit_status == EXIT_SUCCESS || flags.json) printer.Finish();
  if (is_cut()) Warn(absl::StrCat("These are the first ", limit, " rows. --limit 0 shows all."));
  return exit_status;
}

}  // namespace

Command ShowCommand() {
  const auto flags = std::make_shared<Flags>();
  return {.name = "show",
          .help = "Browse a dump: its steps and ranks, its modules, or its tensors",
          .arguments = flags->selection.After(
              {{.name = "RUN",
                .help = "A dump path, a step's or a rank's folder, or a dump.json",
                .value = &flags->run},
               {.name = "--tree", .help = "List the modules", .value = &flags->tree},
               {.name = "--records",
                .help = "List each record's tensors, in the order of execution",
                .value = &flags->records},
               {.name = "--name",
                .help = "Only records whose names hold this text, or fit this pattern with *",
                .value = &flags->name,
                .value_name = "TEXT"},
               {.name = "--where",
                .help = "Only tensors that meet all of these, such as nan, output, dtype=float16 "
                        "or 'norm>100'",
                .value = &flags->conditions,
                .value_name = "CONDITION"},
               {.name = "--limit",
                .help = "At most so many rows, or 0 for all. A table has 1000 by default",
                .value = &flags->limit,
                .value_name = "N"},
               {.name = "--csv", .help = "Print CSV", .value = &flags->csv},
               {.name = "--json", .help = "Print JSON", .value = &flags->json}}),
          .run = [flags] { return Show(*flags); }};
}

}  // namespace tensortap
