#include "common/formats/adump/overflow.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "common/base/file_io.h"
#include "rapidjson/prettywriter.h"
#include "rapidjson/stringbuffer.h"

namespace tensortap::adump {
namespace {

constexpr std::size_t kOldRecordBytes = 2048;
constexpr std::uint32_t kNewMagic = 0x5a5a5a5a;
constexpr std::size_t kNewHeadBytes = 6 * sizeof(std::uint32_t);
constexpr std::size_t kWordBytes = sizeof(std::uint64_t);

// By default, this writer lays JSON out as Python does with an indent of 4, as in msprobe.
using JsonWriter = rapidjson::PrettyWriter<rapidjson::StringBuffer>;
using Names = std::span<const std::string_view>;

constexpr std::string_view kTaskWords[] = {"model_id", "stream_id", "task_id", "task_type"};
constexpr std::string_view kOldWords[] = {"pc_start", "para_base"};
constexpr std::string_view kOldCoreWords[] = {"kernel_code", "block_idx", "status"};
constexpr std::string_view kCoreWords[] = {"context_id", "thread_id", "pc_start",
                                           "para_base",  "core_id",   "block_id"};
constexpr std::string_view kCpuWords[] = {"context_id", "cpu_id", "thread_id"};
constexpr std::string_view kDmaWords[] = {"context_id", "thread_id", "src_addr", "dst_addr",
                                          "channel_id"};
constexpr std::string_view kHexWords[] = {"magic",       "pc_start", "para_base",
                                          "kernel_code", "src_addr", "dst_addr"};

struct Unit {
  std::string_view name;
  Names words;
  bool is_core;
};
constexpr Unit kUnits[] = {{"AIC", kCoreWords, true},
                           {"AIV", kCoreWords, true},
                           {"AICPU", kCpuWords, false},
                           {"SDMA", kDmaWords, false}};

void WriteNumber(std::string_view name, std::uint64_t number, JsonWriter& json) {
  json.Key(name.data(), name.size());
  if (std::ranges::count(kHexWords, name) == 0) {
    json.Uint64(number);
  } else {
    json.String(absl::StrCat("0x", absl::Hex(number)).c_str());
  }
}

void BeginObject(const char* name, JsonWriter& json) {
  json.Key(name);
  json.StartObject();
}

// Writes one member for each name, and returns the offset at which the words end.
std::size_t WriteWords(std::string_view record, std::size_t offset, Names names, JsonWriter& json) {
  for (const std::string_view name : names) {
    WriteNumber(name, LoadAt<std::uint64_t>(record.data() + offset), json);
    offset += kWordBytes;
  }
  return offset;
}

void WriteOldRecord(std::string_view record, JsonWriter& json) {
  const auto write_unit = [&](const char* name, std::size_t start, std::size_t status,
                              Names status_words) {
    BeginObject(name, json);
    WriteWords(record, WriteWords(record, start, kTaskWords, json), kOldWords, json);
    WriteWords(record, status, status_words, json);
    json.EndObject();
  };
  write_unit("DHA Atomic Add", 0, 512, Names(kOldCoreWords).last(1));
  write_unit("L2 Atomic Add", 128, 768, Names(kOldCoreWords).last(1));
  write_unit("AI Core", 256, 1024, kOldCoreWords);
}

absl::Status WriteNewRecord(std::string_view record, JsonWriter& json) {
  const auto head = [&](std::size_t place) {
    return LoadAt<std::uint32_t>(record.data() + (place * sizeof(std::uint32_t)));
  };
  if (head(3) >= std::size(kUnits)) {
    return absl::DataLossError(
        absl::StrCat("the overflow record comes from a unit of unknown type ", head(3)));
  }
  const Unit& unit = kUnits[head(3)];
  const std::size_t status_words = unit.is_core && head(1) == 1 ? 4 : 1;
  const std::size_t needed =
      kNewHeadBytes + ((std::size(kTaskWords) + unit.words.size() + status_words) * kWordBytes);
  if (record.size() < needed) {
    return absl::DataLossError(absl::StrCat("the overflow record has ", record.size(),
                                            " bytes, but one from ", unit.name, " takes ", needed));
  }
  WriteNumber("magic", kNewMagic, json);
  WriteNumber("version", head(1), json);
  BeginObject("acc_list", json);
  WriteNumber("valid", head(2), json);
  json.Key("acc_type");
  json.String(unit.name.data(), unit.name.size());
  WriteNumber("rsv", head(4), json);
  WriteNumber("data_len", head(5), json);
  BeginObject("data", json);
  const std::size_t status =
      WriteWords(record, WriteWords(record, kNewHeadBytes, kTaskWords, json), unit.words, json);
  json.Key("status");
  if (status_words > 1) json.StartArray();
  for (std::size_t offset = status; offset < needed; offset += kWordBytes) {
    json.Uint64(LoadAt<std::uint64_t>(record.data() + offset));
  }
  if (status_words > 1) json.EndArray();
  json.EndObject();
  json.EndObject();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> OverflowJson(const Source& source, const Tensor& record) {
  const std::uint64_t size = record.has_payload ? record.size : 0;
  std::string buffer;
  const absl::StatusOr<std::string_view> bytes =
      source.Read(record.offset, std::min<std::uint64_t>(size, kOldRecordBytes), buffer);
  if (!bytes.ok()) return bytes.status();
  rapidjson::StringBuffer text;
  JsonWriter json(text);
  json.StartObject();
  if (size >= kNewHeadBytes && LoadAt<std::uint32_t>(bytes->data()) == kNewMagic) {
    if (absl::Status status = WriteNewRecord(*bytes, json); !status.ok()) return status;
  } else if (size == kOldRecordBytes) {
    WriteOldRecord(*bytes, json);
  } else {
    return absl::DataLossError(absl::StrCat(
        "the overflow record has ", size,
        " bytes, and neither the new layout's mark nor the old layout's ", kOldRecordBytes));
  }
  json.EndObject();
  return text.GetString();
}

}  // namespace tensortap::adump
