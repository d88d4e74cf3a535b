#include "common/formats/dump/reader/record_reader.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/formats/dump/reader/checksums.h"
#include "common/formats/dump/reader/whole_number.h"
#include "common/formats/json/real_text.h"
#include "proto/abi/lack_kinds.h"

namespace tensortap::analysis {
namespace {

std::optional<double> NumberOf(const Json& json) {
  if (json.IsNumber()) return json.GetDouble();
  if (json.IsBool()) return json.GetBool() ? 1 : 0;
  double number = 0;  // Some versions of msprobe quote "inf" and "nan".
  return json.IsString() && absl::SimpleAtod(TextOf(json), &number) ? std::optional(number)
                                                                    : std::nullopt;
}

std::optional<std::int64_t> IntegerOf(const Json& json) {
  if (json.IsInt64()) return json.GetInt64();
  return json.IsNumber() ? WholeNumber(json.GetDouble()) : WholeNumber(TextOf(json));
}

std::uint32_t Saturated(std::uint64_t count) {
  return static_cast<std::uint32_t>(
      std::min<std::uint64_t>(count, std::numeric_limits<std::uint32_t>::max()));
}

// A sketch that is damaged is left out.
void ReadSketch(std::string_view digits, Value& value) {
  // With two zeros before them, the exponent's two digits decode to three whole bytes.
  std::string bytes;
  if (digits.size() != 2 + 4 * kSketchBuckets ||
      !absl::Base64Unescape(absl::StrCat("AA", digits), &bytes) ||
      bytes.size() != 3 + value.sketch.size()) {
    return;
  }
  value.sketch_exponent =
      static_cast<std::int16_t>(256 * bytes[1] + static_cast<std::uint8_t>(bytes[2]) - 2048);
  std::memcpy(value.sketch.data(), &bytes[3], value.sketch.size());
  value.flags |= Value::kHasSketch;
}

std::string PythonText(const Json& json) {
  if (json.IsString()) return std::string(TextOf(json));
  if (json.IsNull()) return "None";
  if (json.IsBool()) return json.GetBool() ? "True" : "False";
  if (json.IsDouble()) return PythonReal(json.GetDouble());
  if (json.IsInt64()) return absl::StrCat(json.GetInt64());
  if (!json.IsArray()) return Serialised(json);
  std::string text = "[";
  for (const Json& each : json.GetArray())
    absl::StrAppend(&text, text.size() > 1 ? ", " : "", PythonText(each));
  return text + "]";
}

}  // namespace

void RecordReader::Read(std::string_view name, const Json& record) {
  name_ = name;
  call_ = &dump_.calls[dump_.AddCall(name)];
  call_->is_recorded = true;
  call_->first_slot = static_cast<Id>(dump_.slots.size());
  if (call_->phase == Phase::kDebug || call_->phase == Phase::kParameterGradients) {
    ReadPart("", Role::kOutput, record);
  } else {
    for (const char* key : {"input_args", "input_kwargs", "input"})
      ReadPart("input", Role::kInput, MemberOf(record, key));
    ReadPart("parameters", Role::kParameter, MemberOf(record, "parameters"));
    ReadPart("output", Role::kOutput, MemberOf(record, "output"));
    if (const Json& extras = MemberOf(record, "tensortap"); extras.IsObject()) {
      dump_.is_ours = true;
      if (const Json& begin = MemberOf(extras, "begin"); !begin.IsNull())
        call_->begin = Saturated(ReadCount("begin", begin));
      if (const Json& end = MemberOf(extras, "end"); !end.IsNull())
        call_->end = Saturated(ReadCount("end", end));
    }
  }
  call_->slot_count = static_cast<Id>(dump_.slots.size()) - call_->first_slot;
}

void RecordReader::ReadPart(std::string_view path, Role role, const Json& part) {
  if (part.IsNull()) return;
  path_ = path;
  role_ = role;
  ReadLeaves(part);
}

void RecordReader::ReadLeaves(const Json& json) {
  const std::size_t length = path_.size();
  const auto descend = [&](const absl::AlphaNum& key, const Json& inner) {
    path_.append(length == 0 ? 0 : 1, '.').append(key.Piece());
    ReadLeaves(inner);
    path_.resize(length);
  };
  if (json.IsArray()) {
    // Each parameter's gradient is in a list of its own, which its name leaves out.
    if (call_->phase == Phase::kParameterGradients && json.Size() == 1) return ReadLeaves(json[0]);
    for (unsigned i = 0; i < json.Size(); ++i) descend(i, json[i]);
  } else if (!json.IsObject()) {
    AddSlot(PlainValue("", json));
  } else if (const Json& type = MemberOf(json, "type"); type.IsString()) {
    ReadObject(json, TextOf(type));
  } else {
    for (const auto& member : json.GetObject()) descend(TextOf(member.name), member.value);
  }
}

void RecordReader::ReadObject(const Json& json, std::string_view type) {
  if (!MemberOf(json, "dtype").IsString()) {
    const Json& ranks = MemberOf(json, "group_ranks");
    const Json& format = MemberOf(json, "format");
    Value value = PlainValue(type, !ranks.IsNull()    ? ranks
                                   : !format.IsNull() ? format
                                                      : MemberOf(json, "value"));
    if (!absl::SimpleHexAtoi(TextOf(MemberOf(json, "group_id")), &value.checksum))
      value.checksum = 0;
    return AddSlot(value);
  }
  ReadTensor(json, type);
}

void RecordReader::ReadTensor(const Json& json, std::string_view type) {
  Value value;
  ReadIntegers(json, "shape", shape_);
  value.form = dump_.AddForm(Kind::kTensor, type, TextOf(MemberOf(json, "dtype")), shape_);
  std::optional<bool> requires_grad;
  std::optional<double> max;
  std::optional<double> min;
  for (const auto& [name, member] : json.GetObject()) {
    const std::string_view key = TextOf(name);
    if (key == "Max") {
      max = NumberOf(member);
    } else if (key == "Min") {
      min = NumberOf(member);
    } else if (key == "Mean") {
      value.Set(&Value::mean, Value::kHasMean, NumberOf(member));
    } else if (key == "Norm") {
      value.Set(&Value::norm, Value::kHasNorm, NumberOf(member));
    } else if (key == "requires_grad" && member.IsBool()) {
      requires_grad = member.GetBool();
    } else if (key == "md5" && absl::SimpleHexAtoi(TextOf(member).substr(0, 8), &value.checksum)) {
      value.flags |= Value::kHasChecksum;
    } else if (key == "data_name" && !TextOf(member).empty()) {
      dump_.files[static_cast<Id>(dump_.slots.size())] = TextOf(member);
    } else if (key == "tensortap" && member.IsObject()) {
      ReadExtras(member, value);
    }
  }
  value.SetExtremes(max, min);
  // The extreme that is missing may have been an infinity, which some tools save as null.
  const bool lacks_extreme = max.has_value() != min.has_value() && !value.has(Value::kHasCounts);
  if (value.flags == 0 || lacks_extreme) NoteUndescribed(json, dump_.forms[value.form]);
  AddSlot(value, requires_grad);
  if (value.has(Value::kHasChecksum)) ReadRawChecksum(json, value);
}

void RecordReader::ReadRawChecksum(const Json& json, const Value& value) {
  NoteChecksum(value, dump_);
  const std::string_view digits = TextOf(MemberOf(MemberOf(json, "tensortap"), "raw_crc32"));
  if (std::uint32_t raw = 0; absl::SimpleHexAtoi(digits, &raw)) {
    dump_.bfloat16_checksums.raw_by_value[dump_.slots.back().value] = raw;
  }
}

void RecordReader::NoteUndescribed(const Json& tensor, const Form& form) {
  const std::string_view reason = TextOf(MemberOf(MemberOf(tensor, "tensortap"), "reason"));
  // A NumPy array may hold strings, dates or objects, which have no statistics to lack.
  const bool holds_no_numbers = form.type == "numpy.ndarray" && !form.dtype.starts_with("float") &&
                                form.element == ElementType::kUnknown;
  if (form.elements == 0 || reason == kUninitialisedReason || holds_no_numbers) return;
  Undescribed& tensors = dump_.undescribed[std::string(reason)];
  if (tensors.count++ == 0) tensors.first_call = name_;
  if (role_ == Role::kOutput) ++tensors.results;
}

void RecordReader::ReadExtras(const Json& extras, Value& value) {
  dump_.is_ours = true;
  for (const auto& [name, member] : extras.GetObject()) {
    const std::string_view key = TextOf(name);
    if (member.IsNull()) continue;
    if (key == "nan") {
      value.nans = Saturated(ReadCount(key, member));
      value.flags |= Value::kHasCounts;
    } else if (key == "inf") {
      value.infinities = Saturated(ReadCount(key, member));
    } else if (key == "overflow" && member.IsTrue()) {
      value.infinities = 1;  // The device saturated where another would have made an infinity.
    } else if (key == "zeros") {
      value.zeros = ReadCount(key, member);
    } else if (key == "sketch") {
      ReadSketch(TextOf(member), value);
    } else if (key == "order") {
      call_->begin = call_->end =
          std::max(call_->end == kNone ? 0 : call_->end, Saturated(ReadCount(key, member)));
    } else if (key == "shard") {
      dump_.shards[static_cast<Id>(dump_.slots.size())] = ReadShard(member);
    }
  }
}

Shard RecordReader::ReadShard(const Json& json) {
  Shard shard;
  ReadIntegers(json, "global_shape", shard.global_shape);
  // A rank that is outside the mesh has no coordinate.
  for (const auto& [key, out] :
       {std::pair{"mesh", &shard.mesh}, {"coordinate", &shard.coordinate}}) {
    if (!MemberOf(json, key).IsNull()) ReadIntegers(json, key, *out);
  }
  shard.is_block = MemberOf(json, "origin").IsArray();
  if (const Json& placements = MemberOf(json, "placements"); placements.IsArray()) {
    for (const Json& each : placements.GetArray()) shard.placements.emplace_back(TextOf(each));
  }
  return shard;
}

void RecordReader::ReadIntegers(const Json& object, std::string_view key,
                                std::vector<std::int64_t>& out) {
  constexpr std::string_view kExpected = "a list of whole numbers";
  const Json& json = MemberOf(object, key);
  out.clear();
  if (!json.IsArray()) return Refuse(key, json, kExpected);
  for (const Json& each : json.GetArray()) {
    const std::optional<std::int64_t> number = IntegerOf(each);
    if (!number) return Refuse(key, json, kExpected);
    out.push_back(*number);
  }
}

std::uint64_t RecordReader::ReadCount(std::string_view key, const Json& json) {
  const std::int64_t count = IntegerOf(json).value_or(-1);
  if (count < 0) Refuse(key, json, "a whole number from 0 up");
  return std::max<std::int64_t>(count, 0);
}

void RecordReader::Refuse(std::string_view key, const Json& json, std::string_view expected) {
  constexpr std::size_t kMaxShownBytes = 80;
  if (!problem_.empty()) return;
  problem_ = absl::StrCat("in its record \"", name_, "\", \"", key, "\" is ",
                          json.IsNull() ? "missing" : Serialised(json).substr(0, kMaxShownBytes),
                          ", but must be ", expected, ". Copy or dump it again.");
}

Value RecordReader::PlainValue(std::string_view type, const Json& json) {
  Kind kind = json.IsNull() && type.empty() ? Kind::kNull : Kind::kOther;
  if (json.IsBool()) kind = Kind::kBool;
  if (json.IsNumber()) kind = json.IsDouble() ? Kind::kReal : Kind::kInteger;
  if (json.IsString()) kind = Kind::kText;
  return {.max = json.IsString() ? 0 : NumberOf(json).value_or(0),
          .form = dump_.AddForm(kind, type, "", {}),
          .text = dump_.strings.Intern(PythonText(json))};
}

void RecordReader::AddSlot(const Value& value, std::optional<bool> requires_grad) {
  dump_.slots.push_back({dump_.strings.Intern(path_), dump_.AddValue(value), role_, requires_grad});
}

}  // namespace tensortap::analysis
