#include "tools/analysis/msprobe/diff_files.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "common/formats/json/real_text.h"
#include "tools/analysis/report/output_file.h"

namespace tensortap::analysis {
namespace {

using Tree = nlohmann::ordered_json;

constexpr std::array<std::string_view, 5> kTestedColumns = {"NPU max", "NPU min", "NPU mean",
                                                            "NPU l2norm", "NPU MD5"};

std::string Print(const Tree& tree, int indent = -1) {
  return tree.dump(indent, ' ', true, Tree::error_handler_t::replace);
}

Tree TreeOf(const SheetCell& cell) {
  const double* const number = std::get_if<double>(&cell);
  if (number == nullptr) return std::get<std::string>(cell);
  if (std::isfinite(*number)) return *number;
  return std::isnan(*number) ? "Nan" : PythonReal(*number);
}

std::string StateOf(const TableRow& row) {
  const Leaf& leaf = row.tested;
  if (leaf.dump.calls[leaf.call].phase == Phase::kParameterGradients) return "parameters_grad";
  if (leaf.dump.slots[leaf.slot].role == Role::kParameter) return "parameters";
  return row.is_output ? "output" : "input";
}

}  // namespace

absl::Status WriteRecordVerdicts(const ResultTable& table, const Judgement& judgement,
                                 const std::string& path) {
  const std::vector<SheetCell> titles = table.Titles();
  OutputFile file(path);
  file.Append("{");
  std::string_view separator = "\n";
  for (Id call = 0, end = table.CountRecords(); call < end; ++call) {
    const std::vector<TableRow> rows = table.RowsOf(call);
    if (rows.empty()) continue;
    const std::string name = rows.front().tested.dump.NameOf(call);
    Tree items = Tree::array();
    for (const TableRow& row : rows) {
      Tree& item = items.emplace_back();
      for (std::size_t i = 0; i < titles.size(); ++i)
        item[std::get<std::string>(titles[i])] = TreeOf(row.cells[i]);
      item["state"] = StateOf(row);
      item["api_origin_name"] = name;
    }
    const Tree record = {{"is_same", judgement.scores[call].state != Score::State::kDiffers},
                         {"op_items", std::move(items)}};
    file.Append(absl::StrCat(std::exchange(separator, ",\n"), Print(name), ": ", Print(record)));
  }
  file.Append("\n}\n");
  return file.Finish();
}

std::string DescribeFirstDifference(const Place& place, const std::vector<SheetCell>& titles,
                                    const std::vector<TableRow>& rows) {
  Tree values = {{"input", Tree::object()}, {"output", Tree::object()}};
  for (const TableRow& row : rows) {
    const std::string state = StateOf(row);
    if (!values.contains(state)) continue;
    Tree& value = values[state][row.tested.Name()];
    for (std::size_t i = 0; i < titles.size(); ++i) {
      const auto& title = std::get<std::string>(titles[i]);
      if (std::ranges::count(kTestedColumns, title) != 0) value[title] = TreeOf(row.cells[i]);
    }
  }
  Tree file;
  file[absl::StrCat("rank_", place.rank)].push_back(
      {{"op_name", place.name}, {"data_info", values}, {"stack_info", place.stack}});
  return Print(file, 2) + "\n";
}

}  // namespace tensortap::analysis
