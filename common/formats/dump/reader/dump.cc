#include "common/formats/dump/reader/dump.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/formats/journal/file_names.h"

namespace tensortap::analysis {
namespace {

std::uint64_t KeyOf(Id stem, std::uint32_t number, Phase phase) {
  return (std::uint64_t{stem} << 32) | (number << 3) | static_cast<std::uint8_t>(phase);
}

constexpr std::array<std::string_view, 4> kModeNames = {"", "training", "evaluation",
                                                        "recomputation"};

}  // namespace

std::string_view NameOf(Mode mode) { return kModeNames.at(static_cast<std::size_t>(mode)); }

Mode ModeNamed(std::string_view name) {
  const auto* const found = std::ranges::find(kModeNames, name);
  return found == kModeNames.end() ? Mode::kUnknown : static_cast<Mode>(found - kModeNames.begin());
}

Id Strings::Intern(std::string_view text) {
  if (const Id id = Find(text); id != kNone) return id;
  const Id id = size();
  ids_.emplace(texts_.emplace_back(text), id);
  return id;
}

Id Strings::Find(std::string_view text) const {
  const auto found = ids_.find(text);
  return found == ids_.end() ? kNone : found->second;
}

std::string Form::ShapeText() const { return absl::StrCat("[", absl::StrJoin(shape, ", "), "]"); }

ElementType ElementTypeNamed(std::string_view dtype) {
  using enum ElementType;
  static const absl::flat_hash_map<std::string_view, ElementType> kTypes = {
      {"bool", kBool},
      {"int8", kInt8},
      {"int16", kInt16},
      {"int32", kInt32},
      {"int64", kInt64},
      {"int4", kInt8},
      {"uint8", kUint8},
      {"uint16", kUint16},
      {"uint32", kUint32},
      {"uint64", kUint64},
      {"float8e4m3fn", kFloat8E4M3},
      {"float8e5m2", kFloat8E5M2},
      {"float8e4m3fnuz", kFloat8E4M3Fnuz},
      {"float8e5m2fnuz", kFloat8E5M2Fnuz},
      {"float8e8m0fnu", kFloat8E8M0},
      {"float4e2m1fnx2", kFloat4E2M1X2},
      {"hifloat8", kFloat8E5M2},
      {"float16", kFloat16},
      {"bfloat16", kBfloat16},
      {"bf16", kBfloat16},
      {"float32", kFloat32},
      {"float", kFloat32},
      {"float64", kFloat64},
      {"double", kFloat64},
      {"complex32", kComplex32},
      {"complex64", kComplex64},
      {"complex128", kComplex128}};
  std::string name = absl::AsciiStrToLower(dtype.substr(dtype.rfind('.') + 1));
  name = absl::StripPrefix(name, "dt_");
  std::erase(name, '_');
  const auto found = kTypes.find(name);
  return found == kTypes.end() ? kUnknown : found->second;
}

double EpsilonOf(ElementType type) {
  using enum ElementType;
  if (type == kFloat8E8M0) return 0x1p-1;
  if (type == kFloat4E2M1X2) return 0x1p-2;
  if (type == kFloat8E5M2 || type == kFloat8E5M2Fnuz) return 0x1p-3;
  if (type == kFloat8E4M3 || type == kFloat8E4M3Fnuz) return 0x1p-4;
  if (type == kBfloat16) return 0x1p-8;
  if (type == kFloat16 || type == kComplex32) return 0x1p-11;
  if (type == kFloat32 || type == kComplex64 || type == kUnknown) return 0x1p-24;
  return type == kFloat64 || type == kComplex128 ? 0x1p-53 : 0;
}

void Value::SetExtremes(std::optional<double> largest, std::optional<double> smallest) {
  max = largest.value_or(0);
  min = smallest.value_or(0);
  if (largest || smallest)
    flags |= !smallest ? kHasMaxAlone : !largest ? kHasMinAlone : kHasExtremes;
}

bool Value::has_nan() const { return nans > 0 || std::isnan(max) || std::isnan(min); }

bool Value::has_infinity() const { return infinities > 0 || std::isinf(max) || std::isinf(min); }

Sketch Value::Unpack() const {
  Sketch buckets;
  const double unit = std::ldexp(1.0, sketch_exponent);
  for (std::size_t i = 0; i < buckets.size(); ++i) {
    const std::uint8_t* const bytes = &sketch[3 * i];
    buckets[i] = unit * (static_cast<std::int8_t>(bytes[0]) * 65536 + bytes[1] * 256 + bytes[2]);
  }
  return buckets;
}

void Value::Pack(const Sketch& buckets) {
  double largest = 0;
  for (const double bucket : buckets) {
    if (!std::isfinite(bucket)) return;
    largest = std::max(largest, std::abs(bucket));
  }
  sketch_exponent = static_cast<std::int16_t>(largest == 0 ? 0 : std::ilogb(largest) - 21);
  for (std::size_t i = 0; i < buckets.size(); ++i) {
    const auto digits =
        static_cast<std::uint32_t>(std::lround(std::ldexp(buckets[i], -sketch_exponent)));
    for (std::size_t byte = 0; byte < 3; ++byte) sketch[3 * i + byte] = digits >> (16 - 8 * byte);
  }
  flags |= kHasSketch;
}

Id Dump::AddForm(Kind kind, std::string_view type, std::string_view dtype,
                 std::span<const std::int64_t> shape) {
  form_key_.assign(1, static_cast<char>(kind))
      .append(type)
      .append(1, '\0')
      .append(dtype)
      .append(1, '\0');
  form_key_.append(reinterpret_cast<const char*>(shape.data()), shape.size_bytes());
  const auto [entry, is_new] = form_ids_.try_emplace(form_key_, static_cast<Id>(forms.size()));
  if (is_new) {
    Form& form = forms.emplace_back(Form{kind,
                                         std::string(type),
                                         std::string(dtype),
                                         {shape.begin(), shape.end()},
                                         ElementTypeNamed(dtype)});
    for (const std::int64_t size : shape)
      form.elements *= static_cast<double>(std::max<std::int64_t>(size, 0));
  }
  return entry->second;
}

Id Dump::AddValue(const Value& value) {
  return *value_ids_.lazy_emplace(value, [&](const auto& construct) {
    values.push_back(value);
    construct(static_cast<Id>(values.size() - 1));
  });
}

Id Dump::AddCall(const CallName& parts) {
  const Id stem = strings.Intern(parts.stem);
  const auto [entry, is_new] =
      call_ids_.try_emplace(KeyOf(stem, parts.number, parts.phase), static_cast<Id>(calls.size()));
  if (is_new) {
    calls.push_back(
        {.stem = stem, .number = parts.number, .phase = parts.phase, .is_module = parts.is_module});
  }
  return entry->second;
}

void Dump::AddEdge(Id slot, Edge edge) {
  Slot& user = slots[slot];
  if (user.edge_count == std::numeric_limits<std::uint16_t>::max()) return;
  if (user.edge_count++ == 0) user.first_edge = static_cast<Id>(edges.size());
  edges.push_back(edge);
}

Id Dump::FindSlot(Id call, std::string_view path) const {
  const auto all = SlotsOf(call);
  const auto found =
      std::ranges::find(all, strings.Find(path), [&](Id at) { return slots[at].path; });
  return found == all.end() ? kNone : *found;
}

Id Dump::FindCall(std::string_view name) const {
  const CallName parts = ParseCallName(name);
  return FindCall(strings.Find(parts.stem), parts.number, parts.phase);
}

Id Dump::FindCall(Id stem, std::uint32_t number, Phase phase) const {
  const auto found = call_ids_.find(KeyOf(stem, number, phase));
  return found == call_ids_.end() ? kNone : found->second;
}

std::string Dump::NameOf(Id call) const {
  return FormatCallName(
      {StemOf(call), calls[call].number, calls[call].phase, calls[call].is_module});
}

std::string_view Dump::FileAt(Id slot) const {
  const auto found = files.find(slot);
  return found == files.end() ? std::string_view() : found->second;
}

std::string Dump::PathOfFileAt(Id slot) const {
  // Only the last part of the name counts, so that a dump can't point outside its folder.
  return std::filesystem::path(file).parent_path() / "dump_tensor_data" /
         std::filesystem::path(FileAt(slot)).filename();
}

Id Dump::ForwardOf(Id call) const {
  return calls[call].is_gradient() && calls[call].twin != kNone ? calls[call].twin : call;
}

Id Dump::OwnerOf(Id call) const {
  if (calls[call].is_module) return call;
  Id owner = calls[ForwardOf(call)].parent;
  while (owner != kNone && calls[owner].is_extra()) owner = calls[owner].parent;
  return owner;
}

std::string Dump::FileOf(Id call) const {
  if (calls[call].family == Family::kMsprobes) return file;
  return std::filesystem::path(file).replace_filename(calls[call].is_state() ? kStateFileName
                                                                             : kCallsFileName);
}

}  // namespace tensortap::analysis
