#include "common/formats/adump/mindspore_files.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/user_text.h"
#include "common/formats/adump/data_types.h"
#include "common/formats/adump/logical_form.h"
#include "common/formats/csv/csv.h"
#include "common/formats/tensor/npy_header.h"
#include "proto/adump/dump_data.pb.h"
#include "re2/re2.h"

namespace tensortap::adump {
namespace {

using Cells = std::vector<std::string>;

struct TypeSpelling {
  std::string_view mindspore;
  std::int32_t data_type;
};

constexpr TypeSpelling kTypes[] = {
    {"Bool", wire::DT_BOOL},           {"Int8", wire::DT_INT8},
    {"Int16", wire::DT_INT16},         {"Int32", wire::DT_INT32},
    {"Int64", wire::DT_INT64},         {"UInt8", wire::DT_UINT8},
    {"UInt16", wire::DT_UINT16},       {"UInt32", wire::DT_UINT32},
    {"UInt64", wire::DT_UINT64},       {"Float16", wire::DT_FLOAT16},
    {"Float32", wire::DT_FLOAT},       {"Float64", wire::DT_DOUBLE},
    {"Complex64", wire::DT_COMPLEX64}, {"Complex128", wire::DT_COMPLEX128},
    {"BFloat16", wire::DT_BF16},       {"Int4", wire::DT_INT4},
};

enum Column : std::uint8_t {
  kOpType,
  kOpName,
  kTask,
  kStream,
  kTimestamp,
  kRole,
  kSlot,
  kSize,
  kDataType,
  kShape,
  kFixedColumns,
};

constexpr std::pair<std::string_view, std::optional<DeviceNumber> DeviceStatistics::*> kNumbers[] =
    {{"Max Value", &DeviceStatistics::max},
     {"Min Value", &DeviceStatistics::min},
     {"Avg Value", &DeviceStatistics::mean},
     {"L2Norm Value", &DeviceStatistics::norm}};

constexpr std::size_t kMaxLineBytes = std::size_t{64} << 10;
constexpr std::size_t kMaxShownBytes = 120;

// The letter case of a type's name depends on the device that wrote the file.
const TypeSpelling* FindType(std::string_view name) {
  const auto* found = std::ranges::find_if(kTypes, [name](const TypeSpelling& type) {
    return absl::EqualsIgnoreCase(type.mindspore, name);
  });
  return found == std::end(kTypes) ? nullptr : found;
}

std::string TidyTypeName(std::string_view name) {
  const TypeSpelling* type = FindType(name);
  return std::string(type == nullptr ? name : type->mindspore);
}

// Accepts "(2, 3)", "(2,)" or "[2,3]".
bool ReadShape(std::string_view text, Shape& shape) {
  for (const std::string_view word :
       absl::StrSplit(text, absl::ByAnyChar("()[], "), absl::SkipEmpty())) {
    if (shape.size() == kMaxTensorRank || !absl::SimpleAtoi(word, &shape.emplace_back()) ||
        shape.back() < 0) {
      return false;
    }
  }
  return true;
}

bool ReadNumber(std::string_view cell, std::optional<DeviceNumber>& number) {
  cell = absl::StripAsciiWhitespace(cell);
  if (cell.empty() || cell == "null") return true;
  DeviceNumber& read = number.emplace(DeviceNumber{.text = std::string(cell)});
  if (cell != "True" && cell != "False") return absl::SimpleAtod(cell, &read.value);
  read.value = cell == "True" ? 1 : 0;
  return true;
}

std::optional<MindSporeStatistics> ReadRow(const Cells& titles, const Cells& cells) {
  if (cells.size() < titles.size() || (cells[kRole] != "input" && cells[kRole] != "output")) {
    return std::nullopt;
  }
  MindSporeStatistics row;
  row.true_name = cells[kOpName];
  DumpName& kernel = row.kernel;
  kernel.op_type = cells[kOpType];
  kernel.op_name = absl::StrReplaceAll(row.true_name, {{"/", "_"}, {".", "_"}});
  DeviceStatistics& tensor = row.tensor;
  tensor.role = cells[kRole] == "input" ? Role::kInput : Role::kOutput;
  tensor.data_type = TidyTypeName(cells[kDataType]);
  tensor.format = "DefaultFormat";
  if (const TypeSpelling* type = FindType(cells[kDataType])) {
    tensor.type = ValueType(type->data_type);
  }
  bool is_valid = absl::SimpleAtoi(cells[kTask], &kernel.task_id) &&
                  absl::SimpleAtoi(cells[kStream], &kernel.stream_id) &&
                  absl::SimpleAtoi(cells[kTimestamp], &kernel.timestamp) &&
                  absl::SimpleAtoi(cells[kSlot], &tensor.slot) && tensor.slot >= 0 &&
                  tensor.slot < kMaxTensors && absl::SimpleAtoi(cells[kSize], &tensor.size) &&
                  ReadShape(cells[kShape], tensor.shape);
  for (std::size_t column = kFixedColumns; column < titles.size(); ++column) {
    for (const auto& [title, member] : kNumbers) {
      if (titles[column] == title) is_valid &= ReadNumber(cells[column], tensor.*member);
    }
  }
  return is_valid ? std::optional(std::move(row)) : std::nullopt;
}

}  // namespace

absl::StatusOr<MindSporeTensorName> ParseMindSporeTensorName(std::string_view file_name) {
  static constexpr LazyRE2 kForm = {
      R"(([^/]+)\.(input|output)\.(\d{1,5})\.([^./]+)(?:\.([^./]+))?\.npy)", RE2::Latin1};
  MindSporeTensorName name;
  std::string_view kernel_part;
  std::string_view role;
  std::string_view data_type;
  if (!RE2::FullMatch(file_name, *kForm, &kernel_part, &role, &name.slot, &name.format,
                      &data_type) ||
      name.slot >= kMaxTensors) {
    return absl::InvalidArgumentError("the name doesn't end in <input|output>.<slot>.<format>.npy");
  }
  absl::StatusOr<DumpName> kernel = ParseDumpName(kernel_part);
  if (!kernel.ok()) return kernel.status();
  name.kernel = *std::move(kernel);
  name.kernel.content = Content::kTensors;
  name.role = role == "input" ? Role::kInput : Role::kOutput;
  name.data_type = TidyTypeName(data_type);
  return name;
}

absl::StatusOr<Tensor> ReadNpy(const Source& source) {
  std::string buffer;
  const absl::StatusOr<std::string_view> start =
      source.Read(0, std::min<std::uint64_t>(source.size(), kMaxNpyHeaderBytes), buffer);
  if (!start.ok()) return start.status();
  const absl::StatusOr<NpyHeader> header = ParseNpyHeader(*start);
  if (!header.ok()) return header.status();
  const auto* const type = std::ranges::find_if(kTypes, [&](const TypeSpelling& spelling) {
    return ValueType(spelling.data_type) == header->layout.type;
  });
  if (type == std::end(kTypes) || header->is_column_major) {
    return absl::DataLossError(
        "its header is not that of a plain array of numbers in row-major order");
  }
  Tensor tensor;
  tensor.offset = header->header_bytes;
  tensor.stored_shape.assign(header->layout.shape.begin(), header->layout.shape.end());
  tensor.data_type = type->data_type;
  tensor.stored_format = wire::FORMAT_ND;
  tensor.size = source.size() - tensor.offset;
  if (tensor.size > kMaxTensorBytes) return absl::DataLossError("it is larger than any tensor");
  if (const absl::Status status = FindLogicalForm({}, tensor); !status.ok()) {
    return absl::DataLossError(absl::StrCat("it ", status.message()));
  }
  if (!tensor.has_payload || tensor.may_hold_padding) {
    return absl::DataLossError("its length doesn't fit the shape in its header");
  }
  return tensor;
}

std::string MindSporeTypeName(std::int32_t data_type) {
  const auto* type = std::ranges::find(kTypes, data_type, &TypeSpelling::data_type);
  return type == std::end(kTypes) ? DataTypeName(data_type) : std::string(type->mindspore);
}

absl::StatusOr<std::vector<MindSporeStatistics>> ParseMindSporeStatistics(std::string_view text) {
  std::vector<MindSporeStatistics> rows;
  Cells titles;
  for (const std::string_view line :
       absl::StrSplit(text, absl::ByAnyChar("\r\n"), absl::SkipWhitespace())) {
    Cells cells = line.size() > kMaxLineBytes ? Cells() : SplitCsvLine(line);
    if (cells.size() >= kFixedColumns && cells[kOpType] == "Op Type") {
      titles = std::move(cells);
      if (titles.size() > kFixedColumns && titles.back().empty()) titles.pop_back();
      continue;
    }
    std::optional<MindSporeStatistics> row = titles.empty() ? std::nullopt : ReadRow(titles, cells);
    if (!row) {
      return absl::DataLossError(absl::StrCat("a line doesn't fit the header: ",
                                              EscapeControls(Abbreviated(line, kMaxShownBytes))));
    }
    rows.push_back(*std::move(row));
  }
  return rows;
}

}  // namespace tensortap::adump
