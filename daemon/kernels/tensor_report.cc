#include "daemon/kernels/tensor_report.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/config/keys.h"
#include "common/formats/adump/data_types.h"
#include "common/formats/adump/summaries.h"
#include "common/formats/csv/csv.h"
#include "common/formats/dump/tensor_text.h"
#include "common/formats/json/json_text.h"
#include "common/formats/json/real_text.h"

namespace tensortap {
namespace {

using v1::Config;

constexpr std::array<std::string_view, Config::Statistic_ARRAYSIZE> kColumnNames = {
    "Max Value", "Min Value",          "Avg Value",         "L2Norm Value",
    "NaN Count", "Negative Inf Count", "Positive Inf Count"};

std::vector<int> Columns(const Config& config) {
  std::vector<int> columns;
  const bool is_default = config.statistics().empty() && !config.checksums();
  for (int column = 0; column < Config::Statistic_ARRAYSIZE; ++column) {
    if (is_default ? !IsCount(column) : std::ranges::count(config.statistics(), column) != 0) {
      columns.push_back(column);
    }
  }
  return columns;
}

constexpr std::string_view kKernelTitles = "Op Type,Op Name,Task ID,Stream ID,Timestamp";

std::string KernelCells(const adump::DumpName& kernel) {
  return absl::StrCat(CsvCell(kernel.op_type), ",", CsvCell(kernel.op_name), ",", kernel.task_id,
                      ",", kernel.stream_id, ",", kernel.timestamp);
}

// These two give the rest of a line, from a comma to its line break.
std::string StatisticTitles(const Config& config) {
  std::string line;
  for (const int column : Columns(config)) absl::StrAppend(&line, ",", kColumnNames[column]);
  return line + (config.checksums() ? ",MD5 Value\n" : "\n");
}

std::string StatisticCells(const TensorReport& tensor, const Config& config) {
  std::string line;
  const auto add = [&line](const std::string& cell) {
    absl::StrAppend(&line, ",", cell.empty() ? "NA" : cell);
  };
  for (const int column : Columns(config)) add(tensor.cells[column]);
  if (config.checksums()) add(tensor.md5);
  return line + "\n";
}

std::string ExtremeCell(ElementType type, Extreme extreme) {
  if (IsSignedInteger(type)) return absl::StrCat(extreme.signed_integer);
  if (IsUnsignedInteger(type) || type == ElementType::kBool) {
    return absl::StrCat(extreme.unsigned_integer);
  }
  return PythonReal(extreme.real);
}

absl::Status FillCells(const adump::Source& source, const adump::Tensor& tensor,
                       const Statistics& statistics, TensorReport& report) {
  absl::StatusOr<adump::InfinityCounts> infinities = adump::InfinityCounts{};
  if (statistics.inf_count != 0) infinities = adump::CountInfinities(source, tensor);
  if (!infinities.ok()) return infinities.status();
  report.cells = {ExtremeCell(tensor.type, statistics.max),
                  ExtremeCell(tensor.type, statistics.min),
                  PythonReal(statistics.mean),
                  PythonReal(statistics.norm),
                  absl::StrCat(statistics.nan_count),
                  absl::StrCat(infinities->negative),
                  absl::StrCat(infinities->positive)};
  return absl::OkStatus();
}

absl::Status AddStatistics(const adump::Source& source, const adump::Tensor& tensor,
                           bool needs_cells, TensorReport& report) {
  TensorHead head{};
  head.element_type = tensor.type;
  head.rank = tensor.shape.empty() ? 0 : 1;  // Only a scalar is written differently.
  char text[kMaxStatisticsBytes];
  if (!tensor.has_statistics()) {
    report.members.append(text, PutClassicStatistics(head, nullptr, text));
    return absl::OkStatus();
  }
  const absl::StatusOr<Statistics> statistics = adump::TensorStatistics(source, tensor);
  if (!statistics.ok()) return statistics.status();
  report.members.append(text, PutClassicStatistics(head, &*statistics, text));
  report.extension.append(text, PutExtraStatistics(*statistics, text));
  report.findings.Note(head, *statistics);
  return needs_cells ? FillCells(source, tensor, *statistics, report) : absl::OkStatus();
}

absl::Status AddChecksums(const adump::Source& source, const adump::Tensor& tensor,
                          bool needs_cells, TensorReport& report) {
  if (tensor.has_values()) {
    const absl::StatusOr<std::uint32_t> checksum = adump::TensorChecksum(source, tensor);
    if (!checksum.ok()) return checksum.status();
    absl::StrAppend(&report.members, R"("md5":")", absl::Hex(*checksum, absl::kZeroPad8), "\",");
  }
  if (!needs_cells || !tensor.has_payload) return absl::OkStatus();
  const absl::StatusOr<std::string> md5 = adump::TensorMd5(source, tensor);
  report.md5 = md5.value_or("");
  return md5.status();
}

}  // namespace

absl::StatusOr<TensorReport> ReportTensor(const adump::Source& source, const adump::Tensor& tensor,
                                          const Config& config) {
  TensorReport report;
  report.role = tensor.role;
  report.slot = tensor.slot;
  report.size = tensor.size;
  report.data_type = adump::DataTypeName(tensor.data_type);
  report.format = adump::FormatName(tensor.format);
  report.shape = tensor.shape;

  const bool needs_cells = config.task() == Config::TASK_STATISTICS;
  absl::Status status = AddStatistics(source, tensor, needs_cells, report);
  if (config.checksums()) status.Update(AddChecksums(source, tensor, needs_cells, report));
  if (!status.ok()) return status;
  if (tensor.stored_format != tensor.format) {
    absl::StrAppend(&report.extension, R"("stored_format":)",
                    Quoted(adump::FormatName(tensor.stored_format)), ",");
  }
  if (!tensor.note.empty()) {
    absl::StrAppend(&report.extension, tensor.has_statistics() ? R"("note":)" : R"("reason":)",
                    Quoted(tensor.note), ",");
  }
  return report;
}

TensorReport ReportDeviceStatistics(const adump::DeviceStatistics& row) {
  TensorReport report;
  report.role = row.role;
  report.slot = row.slot;
  report.size = row.size;
  report.data_type = row.data_type;
  report.format = row.format;
  report.shape = row.shape;
  ValueFindings& findings = report.findings;

  int column = 0;
  for (const auto& [key, number] : {std::pair("Max", &row.max), std::pair("Min", &row.min),
                                    std::pair("Mean", &row.mean), std::pair("Norm", &row.norm)}) {
    absl::StrAppend(&report.members, "\"", key, "\":", number->has_value() ? "" : "null");
    if (number->has_value()) {
      AppendReal((*number)->value, report.members);
      report.cells[column] = absl::StripAsciiWhitespace((*number)->text);
    }
    report.members += ',';
    ++column;
  }
  for (const auto& count : {row.nan_count, row.negative_inf_count, row.positive_inf_count}) {
    report.cells[column++] = count ? absl::StrCat(*count) : "";
    findings.has_non_finite |= count.value_or(0) != 0;
  }
  // Older runtimes give no counts. A mean or a norm may overflow by itself, so they prove nothing.
  for (const auto* extreme : {&row.max, &row.min}) {
    findings.has_nan |= extreme->has_value() && std::isnan((*extreme)->value);
    findings.has_non_finite |= extreme->has_value() && !std::isfinite((*extreme)->value);
  }
  findings.has_nan |= row.nan_count.value_or(0) != 0;
  if (row.norm) findings.NoteNorm(row.type, !row.shape.empty(), row.norm->value);

  if (row.nan_count) absl::StrAppend(&report.extension, R"("nan":)", *row.nan_count, ",");
  if (row.negative_inf_count && row.positive_inf_count) {
    absl::StrAppend(&report.extension, R"("inf":)",
                    *row.negative_inf_count + *row.positive_inf_count, ",");
  }
  report.extension += R"("on_device":true,)";
  return report;
}

std::string FormatDescription(const TensorReport& tensor, const std::string& data_name) {
  return absl::StrCat(
      R"({"type":")", tensor.type, R"(","dtype":)", Quoted(tensor.data_type), R"(,"shape":[)",
      absl::StrJoin(tensor.shape, ","), "],", tensor.members,
      data_name.empty() ? "" : absl::StrCat(R"("data_name":)", Quoted(data_name), ","),
      R"("tensortap":{)", tensor.extension, R"("format":)", Quoted(tensor.format), "}}");
}

std::string FormatStatisticsHeader(const Config& config) {
  return absl::StrCat(kKernelTitles, ",Input/Output,Slot,Data Size,Data Type,Format,Shape",
                      StatisticTitles(config));
}

std::string FormatStatisticsRow(const adump::DumpName& kernel, const TensorReport& tensor,
                                const Config& config) {
  return absl::StrCat(
      KernelCells(kernel), tensor.role == adump::Role::kInput ? ",Input," : ",Output,", tensor.slot,
      ",", tensor.size, ",", CsvCell("DT_" + tensor.data_type), ",", CsvCell(tensor.format), ",",
      tensor.shape.empty() ? "-" : absl::StrJoin(tensor.shape, "x"),
      StatisticCells(tensor, config));
}

std::string FormatMindSporeHeader(const Config& config) {
  return absl::StrCat(kKernelTitles, ",IO,Slot,Data Size,Data Type,Shape", StatisticTitles(config));
}

std::string FormatMindSporeRow(const adump::DumpName& kernel, const TensorReport& tensor,
                               const Config& config) {
  return absl::StrCat(KernelCells(kernel), ",", adump::RoleName(tensor.role), ",", tensor.slot, ",",
                      tensor.size, ",", CsvCell(absl::AsciiStrToLower(tensor.data_type)), ",\"(",
                      absl::StrJoin(tensor.shape, ","), ")\"", StatisticCells(tensor, config));
}

}  // namespace tensortap
