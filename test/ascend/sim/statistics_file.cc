#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>

#include "test/ascend/sim/dump_file.h"
#include "test/ascend/sim/elements.h"
#include "test/ascend/sim/layouts.h"

namespace aclsim {
namespace {

constexpr size_t kTensorsPerPart = 10;

struct Column {
  const char* key;  // In dump_stats.
  const char* title;
};

std::vector<Column> ColumnsFor(const std::set<std::string>& chosen) {
  constexpr Column kCount = {"Count", "Count"};
  std::vector<Column> columns = {{"Max", "Max Value"},
                                 {"Min", "Min Value"},
                                 {"Avg", "Avg Value"},
                                 {"Nan", "Nan Count"},
                                 {"Negative Inf", "Negative Inf Count"},
                                 {"Positive Inf", "Positive Inf Count"}};
  if (chosen.empty()) {
    columns.insert(columns.begin() + 3, kCount);
    return columns;
  }
  columns.push_back({"L2norm", "l2norm"});
  std::erase_if(columns, [&](const Column& column) { return !chosen.contains(column.key); });
  columns.insert(columns.begin(), kCount);
  return columns;
}

std::string Text(double value) {
  char text[32];
  std::snprintf(text, sizeof text, "%g", value);
  return text;
}

std::map<std::string, std::string> Cells(const std::vector<double>& values, int64_t repeat) {
  double max = -HUGE_VAL;
  double min = HUGE_VAL;
  double sum = 0;
  double squares = 0;
  int64_t nans = 0;
  for (const double value : values) {
    max = std::max(max, value);
    min = std::min(min, value);
    sum += value;
    squares += value * value;
    nans += std::isnan(value);
  }
  return {{"Count", std::to_string(values.size() * repeat)},
          {"Max", Text(max)},
          {"Min", Text(min)},
          {"Avg", Text(sum / values.size())},
          {"Nan", std::to_string(nans * repeat)},
          {"Negative Inf", std::to_string(std::ranges::count(values, -HUGE_VAL) * repeat)},
          {"Positive Inf", std::to_string(std::ranges::count(values, HUGE_VAL) * repeat)},
          {"L2norm", Text(std::sqrt(squares * repeat))}};
}

std::string Row(const std::string& side, size_t slot, const Tensor& tensor,
                const std::vector<Column>& columns) {
  const StoredTensor stored = Store(tensor, 0);
  std::string shape;
  for (const int64_t size : stored.shape) shape += "x" + std::to_string(size);
  std::string row = side + "," + std::to_string(slot) + "," +
                    std::to_string(stored.block.size() * tensor.repeat) + ",DT_" +
                    tensor.type_name + "," + tensor.format_name + "," +
                    (shape.empty() ? "-" : shape.substr(1));
  if (const auto values = ValuesOf(tensor)) {
    const auto cells = Cells(*values, tensor.repeat);
    for (const Column& column : columns) row += "," + cells.at(column.key);
  } else {
    // Such a row has no cell for Count.
    for (size_t i = 1; i < columns.size(); ++i) row += ",NA";
  }
  return row + "\n";
}

}  // namespace

std::vector<std::string> StatisticsParts(const Op& op, const std::set<std::string>& chosen) {
  const std::vector<Column> columns = ColumnsFor(chosen);
  std::vector<std::string> parts = {"Input/Output,Index,Data Size,Data Type,Format,Shape"};
  for (const Column& column : columns) parts[0].append(",").append(column.title);
  parts[0] += "\n";
  size_t rows = 0;
  const auto add_rows = [&](const std::string& side, const std::vector<Tensor>& tensors) {
    for (size_t slot = 0; slot < tensors.size(); ++slot) {
      parts.resize(rows++ / kTensorsPerPart + 1);
      parts.back() += Row(side, slot, tensors[slot], columns);
    }
  };
  add_rows("Input", op.inputs);
  add_rows("Output", op.outputs);
  return parts;
}

}  // namespace aclsim
