#include "tools/analysis/dumps/record_reader.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "daemon/sinks/real_text.h"
#include "proto/lack_kinds.h"

namespace tensortap::analysis {
namespace {

std::optional<double> NumberOf(const Json& json) {
  if (json.IsNumber()) return json.GetDouble();
  if (json.IsBool()) return json.GetBool() ? 1 : 0;
  double number = 0;  // Some versions of msprobe quote "inf" and "nan".
  return json.IsString() && absl::SimpleAtod(TextOf(json), &number) ? std::optional(number)
                                                                    : std::nullopt;
}

std::uint32_t SaturatedCount(const Json& json) {
  return json.IsUint()     ? json.GetUint()
         : json.IsUint64() ? std::numeric_limits<std::uint32_t>::max()
                           : 0;
}

void ReadIntegers(const Json& json, std::vector<std::int64_t>& out) {
  out.clear();
  if (!json.IsArray()) return;
  for (const Json& each : json.GetArray()) out.push_back(each.IsInt64() ? each.GetInt64() : -1);
}

void ReadSketch(std::string_view digits, Value& value) {
  static constexpr auto kValues = [] {
    constexpr std::string_view kDigits =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    std::array<std::uint8_t, 256> values = {};
    for (std::size_t i = 0; i < kDigits.size(); ++i) values.at(kDigits[i]) = i;
    return values;
  }();
  if (digits.size() != 2 + 4 * kSketchBuckets) return;
  const auto digit = [&](std::size_t at) -> int {
    return kValues[static_cast<std::uint8_t>(digits[at])];
  };
  value.sketch_exponent = static_cast<std::int16_t>(64 * digit(0) + digit(1) - 2048);
  for (std::size_t i = 0; i < kSketchBuckets; ++i) {
    int bits = 0;
    for (std::size_t place = 0; place < 4; ++place) bits = 64 * bits + digit(2 + 4 * i + place);
    for (std::size_t byte = 0; byte < 3; ++byte)
      value.sketch[3 * i + byte] = bits >> (16 - 8 * byte);
  }
  value.flags |= Value::kHasSketch;
}

Shard ReadShard(const Json& json) {
  Shard shard;
  ReadIntegers(MemberOf(json, "global_shape"), shard.global_shape);
  ReadIntegers(MemberOf(json, "mesh"), shard.mesh);
  ReadIntegers(MemberOf(json, "coordinate"), shard.coordinate);
  shard.is_block = MemberOf(json, "origin").IsArray();
  if (const Json& placements = MemberOf(json, "placements"); placements.IsArray()) {
    for (const Json& each : placements.GetArray()) shard.placements.emplace_back(TextOf(each));
  }
  return shard;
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

void ReadStatistic(const Json& json, Value::Flag flag, double& statistic, Value& value) {
  if (const std::optional<double> number = NumberOf(json)) {
    statistic = *number;
    value.flags |= flag;
  }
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
      if (const Json& begin = MemberOf(extras, "begin"); begin.IsUint())
        call_->begin = begin.GetUint();
      if (const Json& end = MemberOf(extras, "end"); end.IsUint()) call_->end = end.GetUint();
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
  Value value;
  ReadIntegers(MemberOf(json, "shape"), shape_);
  value.form = dump_.AddForm(Kind::kTensor, type, TextOf(MemberOf(json, "dtype")), shape_);
  std::optional<bool> requires_grad;
  for (const auto& [name, member] : json.GetObject()) {
    const std::string_view key = TextOf(name);
    if (key == "Max") {
      ReadStatistic(member, Value::kHasExtremes, value.max, value);
    } else if (key == "Min") {
      ReadStatistic(member, Value::kHasExtremes, value.min, value);
    } else if (key == "Mean") {
      ReadStatistic(member, Value::kHasMean, value.mean, value);
    } else if (key == "Norm") {
      ReadStatistic(member, Value::kHasNorm, value.norm, value);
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
  if (value.flags == 0) NoteUndescribed(json, dump_.forms[value.form]);
  AddSlot(value, requires_grad);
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
    if (key == "nan" && member.IsNumber()) {
      value.nans = SaturatedCount(member);
      value.flags |= Value::kHasCounts;
    } else if (key == "inf") {
      value.infinities = SaturatedCount(member);
    } else if (key == "zeros" && member.IsUint64()) {
      value.zeros = member.GetUint64();
    } else if (key == "sketch") {
      ReadSketch(TextOf(member), value);
    } else if (key == "order" && member.IsUint()) {
      call_->begin = call_->end = std::max(call_->end == kNone ? 0 : call_->end, member.GetUint());
    } else if (key == "shard") {
      dump_.shards[static_cast<Id>(dump_.slots.size())] = ReadShard(member);
    }
  }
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
