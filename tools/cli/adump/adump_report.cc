#include "tools/cli/adump/adump_report.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/user_text.h"
#include "common/formats/adump/data_types.h"
#include "common/formats/adump/device_statistics.h"
#include "common/formats/adump/dump_file.h"
#include "common/formats/adump/overflow.h"
#include "common/formats/adump/summaries.h"
#include "proto/abi/statistics.h"
#include "tools/cli/ui/json_output.h"
#include "tools/cli/ui/table.h"

namespace tensortap {
namespace {

// JSON has no NaN or Infinity, and strict parsers refuse Python's, so they become strings.
Json Real(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  return value;
}

Json ExtremeJson(ElementType type, Extreme extreme) {
  if (IsSignedInteger(type)) return extreme.signed_integer;
  if (IsUnsignedInteger(type) || type == ElementType::kBool) return extreme.unsigned_integer;
  return Real(extreme.real);
}

Json NameJson(const AdumpFile& file) {
  const adump::DumpName& name = file.name;
  constexpr const char* kContents[] = {"tensors", "statistics", "overflow"};
  Json json = {{"path", file.path}, {"content", kContents[static_cast<int>(name.content)]}};
  if (!file.has_runtime_name) return json;
  json["op_type"] = name.op_type;
  json["op_name"] = name.op_name;
  json["task_id"] = name.task_id;
  json["stream_id"] = name.stream_id;
  json["timestamp"] = name.timestamp;
  if (name.counter) json["counter"] = *name.counter;
  if (!name.sub_task.empty()) json["sub_task"] = name.sub_task;
  if (name.device) json["device"] = *name.device;
  if (name.model_id && name.iteration) {
    json["model_name"] = name.model_name;
    json["model_id"] = *name.model_id;
    json["iteration"] = *name.iteration;
  }
  return json;
}

Json TensorJson(const adump::Tensor& tensor) {
  Json json = {
      {"role", adump::RoleName(tensor.role)}, {"slot", tensor.slot}, {"bytes", tensor.size}};
  if (tensor.role == adump::Role::kBuffer || tensor.role == adump::Role::kWorkspace) return json;
  json["dtype"] = adump::DataTypeName(tensor.data_type);
  json["format"] = adump::FormatName(tensor.format);
  json["shape"] = tensor.shape;
  json["stored_format"] = adump::FormatName(tensor.stored_format);
  json["stored_shape"] = tensor.stored_shape;
  if (!tensor.note.empty()) json["note"] = tensor.note;
  return json;
}

absl::Status AddStatistics(const adump::Source& source, const adump::Tensor& tensor, Json& json) {
  if (!tensor.has_statistics()) return absl::OkStatus();
  const absl::StatusOr<Statistics> statistics = adump::TensorStatistics(source, tensor);
  if (!statistics.ok()) return statistics.status();
  json["max"] = ExtremeJson(tensor.type, statistics->max);
  json["min"] = ExtremeJson(tensor.type, statistics->min);
  json["mean"] = Real(statistics->mean);
  json["norm"] = Real(statistics->norm);
  json["nan"] = statistics->nan_count;
  json["inf"] = statistics->inf_count;
  json["zeros"] = statistics->zero_count;
  for (const double bucket : statistics->sketch) json["sketch"].push_back(Real(bucket));
  return absl::OkStatus();
}

absl::Status AddChecksums(const adump::Source& source, const adump::Tensor& tensor, Json& json) {
  if (!tensor.has_payload) return absl::OkStatus();
  const absl::StatusOr<std::string> md5 = adump::TensorMd5(source, tensor);
  if (!md5.ok()) return md5.status();
  json["md5"] = *md5;
  if (!tensor.has_values()) return absl::OkStatus();
  const absl::StatusOr<std::uint32_t> crc = adump::TensorChecksum(source, tensor);
  if (crc.ok()) json["crc32"] = absl::StrFormat("%08x", *crc);
  return crc.status();
}

absl::Status AddDumpFile(const adump::Source& source, adump::Content content,
                         const AdumpReportOptions& options, Json& report) {
  const absl::StatusOr<adump::DumpFile> file = adump::ReadDumpFile(source);
  if (!file.ok()) return file.status();
  if (!file->op_name.empty()) report["op_name"] = file->op_name;
  report["version"] = file->version;
  for (const auto& [name, value] : file->attributes) {
    report["attributes"].push_back({{"name", name}, {"value", value}});
  }
  report["tensors"] = Json::array();
  for (const adump::Tensor& tensor : file->tensors) {
    if (content == adump::Content::kOverflow && tensor.role == adump::Role::kOutput) {
      const absl::StatusOr<std::string> record = adump::OverflowJson(source, tensor);
      if (!record.ok()) return record.status();
      report["overflows"].push_back(Json::parse(*record));
      continue;
    }
    Json json = TensorJson(tensor);
    absl::Status status;
    if (!options.headers_only) status = AddStatistics(source, tensor, json);
    if (options.checksums) status.Update(AddChecksums(source, tensor, json));
    if (!status.ok()) return status;
    report["tensors"].push_back(std::move(json));
  }
  return absl::OkStatus();
}

Json RowJson(const adump::DeviceStatistics& row) {
  Json json = {{"role", adump::RoleName(row.role)},
               {"slot", row.slot},
               {"bytes", row.size},
               {"dtype", row.data_type},
               {"format", row.format},
               {"shape", row.shape}};
  if (row.max) json["max"] = Real(row.max->value);
  if (row.min) json["min"] = Real(row.min->value);
  if (row.mean) json["mean"] = Real(row.mean->value);
  if (row.norm) json["norm"] = Real(row.norm->value);
  if (row.count) json["count"] = *row.count;
  if (row.nan_count) json["nan"] = *row.nan_count;
  if (row.negative_inf_count) json["negative_inf"] = *row.negative_inf_count;
  if (row.positive_inf_count) json["positive_inf"] = *row.positive_inf_count;
  if (row.negative_inf_count && row.positive_inf_count) {
    json["inf"] = *row.negative_inf_count + *row.positive_inf_count;
  }
  return json;
}

absl::Status AddDeviceStatistics(const adump::Source& source, Json& report) {
  const auto rows = adump::ReadDeviceStatistics(source);
  if (!rows.ok()) return rows.status();
  report["tensors"] = Json::array();
  for (const adump::DeviceStatistics& row : *rows) report["tensors"].push_back(RowJson(row));
  return absl::OkStatus();
}

// Returns a member as the text of a table cell, which is empty if the member is missing.
std::string Cell(const Json& object, const char* key) {
  const auto value = object.find(key);
  if (value == object.end()) return "";
  if (value->is_string()) return value->get<std::string>();
  if (value->is_array()) return adump::ShapeText(value->get<adump::Shape>());
  return value->is_number_float() ? absl::StrCat(value->get<double>()) : value->dump();
}

std::string Heading(const Json& report) {
  constexpr std::pair<const char*, const char*> kFields[] = {
      {"op_type", "type"},     {"op_name", "name"},        {"device", "device"},
      {"model_name", "model"}, {"iteration", "iteration"}, {"task_id", "task"},
      {"stream_id", "stream"}};
  std::string fields;
  for (const auto& [key, label] : kFields) {
    if (!report.contains(key)) continue;
    absl::StrAppend(&fields, fields.empty() ? "" : ", ", label, " ", Cell(report, key));
  }
  return absl::StrCat(EscapeControls(Cell(report, "path")), "\n", EscapeControls(fields),
                      fields.empty() ? "" : "\n");
}

std::string TensorTable(const Json& tensors) {
  std::vector<Column> columns = {{"TENSOR", Align::kLeft},
                                 {"DTYPE", Align::kLeft},
                                 {"SHAPE", Align::kLeft},
                                 {"STORED AS", Align::kLeft}};
  std::vector<const char*> keys;
  for (const char* key : {"bytes", "max", "min", "mean", "norm", "nan", "inf", "crc32", "md5"}) {
    if (std::ranges::none_of(tensors, [&](const Json& tensor) { return tensor.contains(key); }))
      continue;
    keys.push_back(key);
    columns.push_back({absl::AsciiStrToUpper(key), Align::kRight});
  }
  std::vector<std::vector<std::string>> rows;
  std::string notes;
  for (const Json& tensor : tensors) {
    const std::string name = absl::StrCat(Cell(tensor, "role"), " ", Cell(tensor, "slot"));
    std::string stored =
        Cell(tensor, tensor.contains("stored_format") ? "stored_format" : "format");
    if (tensor.contains("stored_shape") && tensor["stored_shape"] != tensor["shape"]) {
      absl::StrAppend(&stored, " ", Cell(tensor, "stored_shape"));
    }
    rows.push_back({name, Cell(tensor, "dtype"), Cell(tensor, "shape"), stored});
    for (const char* key : keys) rows.back().push_back(Cell(tensor, key));
    if (tensor.contains("note")) absl::StrAppend(&notes, name, ": ", Cell(tensor, "note"), ".\n");
  }
  return FormatTable(columns, rows) + notes;
}

std::string Text(const Json& report, adump::Content content) {
  std::string text = Heading(report);
  if (!report["tensors"].empty()) text += TensorTable(report["tensors"]);
  if (content == adump::Content::kStatistics) {
    text +=
        "The device computed these statistics from the tensors as stored, so they include any "
        "padding.\n";
  }
  for (const Json& record : report.value("overflows", Json::array())) text += record.dump(2) + "\n";
  return text;
}

}  // namespace

absl::StatusOr<std::string> ReportOnAdumpFile(const AdumpFile& file, const adump::Source& source,
                                              const AdumpReportOptions& options) {
  Json report = NameJson(file);
  const adump::Content content = file.name.content;
  absl::Status status = content == adump::Content::kStatistics
                            ? AddDeviceStatistics(source, report)
                            : AddDumpFile(source, content, options, report);
  if (!status.ok()) return status;
  return options.json ? FormatJson(report) : Text(report, content);
}

}  // namespace tensortap
