#include "common/formats/adump/device_statistics.h"

#include <algorithm>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/user_text.h"
#include "common/formats/adump/data_types.h"
#include "common/formats/csv/csv.h"

namespace tensortap::adump {
namespace {

using Cells = std::vector<std::string>;

constexpr std::string_view kFixedTitles = "Input/Output,Index,Data Size,Data Type,Format,Shape";
constexpr std::size_t kFixedDeviceColumns = 6;
constexpr std::size_t kMaxDeviceLineBytes = 4096;
constexpr std::string_view kCountTitle = "Count";

constexpr std::pair<std::string_view, std::optional<DeviceNumber> DeviceStatistics::*>
    kDeviceNumbers[] = {{"Max Value", &DeviceStatistics::max},
                        {"Min Value", &DeviceStatistics::min},
                        {"Avg Value", &DeviceStatistics::mean},
                        {"l2norm", &DeviceStatistics::norm}};
constexpr std::pair<std::string_view, std::optional<std::uint64_t> DeviceStatistics::*> kCounts[] =
    {{kCountTitle, &DeviceStatistics::count},
     {"Nan Count", &DeviceStatistics::nan_count},
     {"Negative Inf Count", &DeviceStatistics::negative_inf_count},
     {"Positive Inf Count", &DeviceStatistics::positive_inf_count}};

bool ReadDeviceShape(std::string_view cell, Shape& shape) {
  if (cell == "-" || cell.empty()) return true;
  for (const std::string_view word : absl::StrSplit(cell, 'x')) {
    std::int64_t size = 0;
    std::uint64_t as_unsigned = 0;  // An unknown dimension may be printed as signed or as unsigned.
    if (absl::SimpleAtoi(word, &as_unsigned)) {
      size = static_cast<std::int64_t>(as_unsigned);
    } else if (!absl::SimpleAtoi(word, &size)) {
      return false;
    }
    shape.push_back(size);
  }
  return shape.size() <= kMaxTensorRank;
}

// A column that we don't know is skipped.
bool ReadStatistic(std::string_view title, std::string_view cell, DeviceStatistics& row) {
  cell = absl::StripAsciiWhitespace(cell);
  if (cell.empty() || cell == "NA") return true;
  for (const auto& [name, member] : kDeviceNumbers) {
    if (!absl::EqualsIgnoreCase(title, name)) continue;
    return absl::SimpleAtod(cell, &(row.*member).emplace(DeviceNumber{std::string(cell)}).value);
  }
  for (const auto& [name, member] : kCounts) {
    if (absl::EqualsIgnoreCase(title, name))
      return absl::SimpleAtoi(cell, &(row.*member).emplace(0));
  }
  return true;
}

std::optional<DeviceStatistics> ReadDeviceRow(const Cells& titles, Cells cells) {
  if (cells.size() < kFixedDeviceColumns || (cells[0] != "Input" && cells[0] != "Output")) {
    return std::nullopt;
  }
  // The row of a type that the device can't sum may lack the cell for Count.
  const auto count_column = std::ranges::find(titles, kCountTitle) - titles.begin();
  if (cells.size() + 1 == titles.size()) {
    cells.emplace(cells.begin() + std::min(count_column, std::ssize(cells)));
  }
  while (cells.size() > titles.size() && cells.back().empty()) cells.pop_back();
  DeviceStatistics row;
  row.role = cells[0] == "Input" ? Role::kInput : Role::kOutput;
  row.data_type = absl::StripPrefix(cells[3], "DT_");
  row.type = ValueType(DataTypeNamed(row.data_type).value_or(0));
  row.format = cells[4];
  if (cells.size() > titles.size() || !absl::SimpleAtoi(cells[1], &row.slot) || row.slot < 0 ||
      !absl::SimpleAtoi(cells[2], &row.size) || !ReadDeviceShape(cells[5], row.shape)) {
    return std::nullopt;
  }
  // If the row is still short, nothing tells which columns its cells belong to, so they must be
  // blank.
  for (std::size_t column = kFixedDeviceColumns; column < cells.size(); ++column) {
    const bool is_blank = cells[column].empty() || cells[column] == "NA";
    if (cells.size() < titles.size() ? !is_blank
                                     : !ReadStatistic(titles[column], cells[column], row)) {
      return std::nullopt;
    }
  }
  return row;
}

absl::Status TooLong(std::uint64_t bytes) {
  return absl::DataLossError(absl::StrCat("the device's statistics have ", bytes,
                                          " bytes, and the limit is ", kMaxDeviceStatisticsBytes));
}

absl::Status BadLine(std::string_view line, std::string_view fault) {
  return absl::DataLossError(absl::StrCat("the device's statistics have a line that ", fault, ": ",
                                          EscapeControls(Abbreviated(line, 120))));
}

}  // namespace

absl::StatusOr<std::vector<DeviceStatistics>> ParseDeviceStatistics(std::string_view text,
                                                                    std::string& header) {
  if (text.size() > kMaxDeviceStatisticsBytes) return TooLong(text.size());
  std::vector<DeviceStatistics> rows;
  Cells titles = SplitCsvLine(header);
  const absl::ByAnyChar ends(std::string_view("\r\n\0", 3));
  for (const std::string_view line : absl::StrSplit(text, ends, absl::SkipWhitespace())) {
    if (line.size() > kMaxDeviceLineBytes) return BadLine(line, "is too long");
    if (line.starts_with(kFixedTitles)) {
      header = absl::StripSuffix(line, ",");
      titles = SplitCsvLine(header);
      continue;
    }
    if (titles.size() < kFixedDeviceColumns) return BadLine(line, "comes before any header");
    if (rows.size() == kMaxTensors) return BadLine(line, "passes the limit on tensors");
    std::optional<DeviceStatistics> row = ReadDeviceRow(titles, SplitCsvLine(line));
    if (!row) return BadLine(line, "doesn't fit their header");
    rows.push_back(*std::move(row));
  }
  return rows;
}

absl::StatusOr<std::vector<DeviceStatistics>> ReadDeviceStatistics(const Source& source) {
  if (source.size() > kMaxDeviceStatisticsBytes) return TooLong(source.size());
  std::string buffer;
  const absl::StatusOr<std::string_view> text = source.Read(0, source.size(), buffer);
  if (!text.ok()) return text.status();
  std::string header;
  absl::StatusOr<std::vector<DeviceStatistics>> rows = ParseDeviceStatistics(*text, header);
  if (rows.ok() && header.empty()) return absl::DataLossError("the device's statistics are empty");
  return rows;
}

}  // namespace tensortap::adump
