#include "common/formats/dump/reader/record_reader.h"

#include <algorithm>
#include <array>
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
  std::array<char, 4 + (4 * kSketchBuckets)> padded = {'A', 'A'};
  if (digits.size() != padded.size() - 2) return;
  std::ranges::copy(digits, padded.begin() + 2);
  std::string bytes;
  if (!absl::Base64Unescape({padded.data(), padded.size()}, &bytes) ||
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

Family FamilyOfExtraCall(std::string_view name) {
  if (name.starts_with("Function.")) return Family::kFunction;
  if (name.starts_with("Triton.")) return Family::kTriton;
  if (name.starts_with("Compiled.")) return Family::kCompiled;
  return name.starts_with("Inductor.") ? Family::kInductor : Family::kOperator;
}

Role RoleOfStateMember(std::string_view entry, std::string_view key) {
  if (key == "weight" || entry.starts_with("Buffer.")) return Role::kParameter;
  const bool is_result =
      key == "output" || key == "value" || key == "new_weight" || key == "state" || key == "norm";
  return is_result ? Role::kOutput : Role::kInput;
}

// The state has plain JSON too, in which "type" is a key like any other.
bool DescribesValue(const Json& object) {
  return std::ranges::any_of(std::array{"shape", "value", "group_ranks", "format"},
                             [&](const char* key) { return object.HasMember(key); });
}

// Returns the slot of the tensor that has this index among the call's output tensors, or kNone.
Id FindResult(const Dump& dump, Id call, Id index) {
  for (const Id slot : dump.SlotsOf(call)) {
    if (dump.IsOutputAt(slot) && dump.IsTensorAt(slot) && index-- == 0) return slot;
  }
  return kNone;
}

}  // namespace

Id RecordReader::Begin(const CallName& name) {
  const Id call = dump_.AddCall(name);
  call_ = &dump_.calls[call];
  call_->is_recorded = true;
  call_->first_slot = next_slot();
  return call;
}

Id RecordReader::Read(std::string_view name, const Json& record) {
  name_ = name;
  const Id call = Begin(ParseCallName(name));
  if (call_->phase == Phase::kDebug || call_->phase == Phase::kParameterGradients) {
    ReadPart("", Role::kOutput, record);
  } else {
    for (const char* key : {"input_args", "input_kwargs", "input"})
      ReadPart("input", Role::kInput, MemberOf(record, key));
    ReadPart("parameters", Role::kParameter, MemberOf(record, "parameters"));
    ReadPart("output", Role::kOutput, MemberOf(record, "output"));
    ReadLabels(MemberOf(record, "tensortap"));
  }
  call_->slot_count = next_slot() - call_->first_slot;
  return call;
}

Id RecordReader::ReadExtraCall(std::string_view name, const Json& record) {
  const Id call = Read(name, record);
  call_->family = FamilyOfExtraCall(name);
  const std::string_view parent = TextOf(MemberOf(MemberOf(record, "tensortap"), "parent"));
  if (!parent.empty()) parents_.emplace_back(call, names_.Intern(parent));
  return call;
}

Id RecordReader::ReadStateEntry(std::string_view name, const Json& entry) {
  name_ = name;
  const Id call = Begin(ParseStateName(name));
  call_->family = Family::kState;
  for (const auto& [key_json, member] : entry.GetObject()) {
    const std::string_view key = TextOf(key_json);
    if (key == "tensortap") {
      ReadLabels(member);
    } else if (key == "update") {
      ReadUpdate(member);
    } else {
      ReadPart(key, RoleOfStateMember(name, key), member);
    }
  }
  call_->slot_count = next_slot() - call_->first_slot;
  return call;
}

void RecordReader::ReadLabels(const Json& extras) {
  if (!extras.IsObject()) return;
  dump_.is_ours = true;
  for (const auto& [name, member] : extras.GetObject()) {
    const std::string_view key = TextOf(name);
    if (member.IsNull()) continue;
    if (key == "begin") {
      call_->begin = Saturated(ReadCount(key, member));
    } else if (key == "end") {
      call_->end = Saturated(ReadCount(key, member));
    } else if (key == "order") {
      call_->begin = call_->end = Saturated(ReadCount(key, member));
    } else if (key == "micro_batch") {
      call_->micro_batch = Saturated(ReadCount(key, member));
    } else if (key == "mode") {
      call_->mode = ModeNamed(TextOf(member));
    }
  }
}

// An update is read as a tensor of the weight's form, which has only a norm and a sketch.
void RecordReader::ReadUpdate(const Json& update) {
  if (!update.IsObject() || next_slot() == call_->first_slot) return;
  Value value{.form = dump_.ValueAt(call_->first_slot).form};
  if (dump_.forms[value.form].kind != Kind::kTensor) return;
  value.Set(&Value::norm, Value::kHasNorm, NumberOf(MemberOf(update, "estimated_norm")));
  ReadSketch(TextOf(MemberOf(update, "sketch")), value);
  if (const auto shard = dump_.shards.find(call_->first_slot); shard != dump_.shards.end())
    dump_.shards.emplace(next_slot(), Shard(shard->second));
  path_ = "update";
  role_ = Role::kOutput;
  AddSlot(value);
}

void RecordReader::Link() {
  std::vector<Id> calls(names_.size());
  for (Id name = 0; name < names_.size(); ++name) calls[name] = dump_.AddCall(names_[name]);
  for (const auto& [call, parent] : parents_) dump_.calls[call].parent = calls[parent];
  dump_.edges.reserve(edges_.size());
  for (const auto& [user, name, result] : edges_)
    dump_.AddEdge(user, {calls[name], FindResult(dump_, calls[name], result)});
  dump_.has_recorded_edges = !edges_.empty();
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
  } else if (const Json& type = MemberOf(json, "type");
             type.IsString() && (!call_->is_state() || DescribesValue(json))) {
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
      slot_.requires_grad = member.GetBool();
    } else if (key == "md5") {
      ReadChecksum(TextOf(member), value);
    } else if (key == "data_name" && !TextOf(member).empty()) {
      dump_.files[next_slot()] = TextOf(member);
    } else if (key == "tensortap" && member.IsObject()) {
      ReadExtras(member, value);
    }
  }
  value.SetExtremes(max, min);
  // The extreme that is missing may have been an infinity, which some tools save as null.
  const bool lacks_extreme = max.has_value() != min.has_value() && !value.has(Value::kHasCounts);
  if (value.flags == 0 || lacks_extreme) NoteUndescribed(json, dump_.forms[value.form]);
  AddSlot(value);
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
      dump_.shards[next_slot()] = ReadShard(member);
    } else {
      ReadProvenance(key, member);
    }
  }
}

void RecordReader::ReadProvenance(std::string_view key, const Json& json) {
  if (key == "from") {
    ReadProducers(json);
  } else if (key == "view") {
    slot_.is_view = json.IsTrue();
  } else if (key == "unwritten") {
    slot_.is_unwritten = json.IsTrue();
  } else if (key == "checksum") {
    if (!absl::SimpleHexAtoi(TextOf(json), &dump_.weight_checksums[next_slot()]))
      Refuse(key, json, "16 hexadecimal digits");
  } else if (key == "buffer") {
    dump_.buffers[next_slot()].name = dump_.strings.Intern(TextOf(json));
  } else if (key == "module") {
    dump_.buffers[next_slot()].module = dump_.strings.Intern(TextOf(json));
  } else if (key == "source") {
    dump_.buffers[next_slot()].source = dump_.strings.Intern(TextOf(json));
  } else if (key == "risky_operator") {
    dump_.buffers[next_slot()].risky_operator = dump_.strings.Intern(TextOf(json));
  } else if (key == "risky_module") {
    dump_.buffers[next_slot()].risky_module = dump_.strings.Intern(TextOf(json));
  } else if (key == "risky_source") {
    dump_.buffers[next_slot()].risky_source = dump_.strings.Intern(TextOf(json));
  }
}

void RecordReader::ReadProducers(const Json& producers) {
  constexpr std::string_view kExpected = "a list of pairs of a call's name and a result's index";
  if (!producers.IsArray()) return Refuse("from", producers, kExpected);
  for (const Json& each : producers.GetArray()) {
    if (!each.IsArray() || each.Size() != 2 || !each[0].IsString())
      return Refuse("from", producers, kExpected);
    edges_.push_back({next_slot(), names_.Intern(TextOf(each[0])),
                      each[1].IsNull() ? kNone : Saturated(ReadCount("from", each[1]))});
  }
}

Shard RecordReader::ReadShard(const Json& json) {
  Shard shard;
  ReadIntegers(json, "global_shape", shard.global_shape);
  // A rank that is outside the mesh has no coordinate.
  for (const auto& [key, out] : {std::pair{"mesh", &shard.mesh},
                                 {"coordinate", &shard.coordinate},
                                 {"origin", &shard.origin},
                                 {"padding", &shard.padding}}) {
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

void RecordReader::AddSlot(const Value& value) {
  slot_.path = dump_.strings.Intern(path_);
  slot_.value = dump_.AddValue(value);
  slot_.role = role_;
  dump_.slots.push_back(std::exchange(slot_, {}));
}

}  // namespace tensortap::analysis
