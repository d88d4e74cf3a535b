#include "common/formats/adump/data_types.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "proto/adump/dump_data.pb.h"

namespace tensortap::adump {
namespace {

struct Encoding {
  std::int32_t data_type;
  ElementType values;
  int narrower_bits = 0;  // This is set if the type is stored in fewer bits than its values take.
};

using enum ElementType;

// FLOAT6_E3M2 and FLOAT6_E2M3 are missing because we found no account of how they are packed.
constexpr Encoding kEncodings[] = {
    {wire::DT_FLOAT, kFloat32},
    {wire::DT_FLOAT16, kFloat16},
    {wire::DT_BF16, kBfloat16},
    {wire::DT_DOUBLE, kFloat64},
    {wire::DT_BOOL, kBool},
    {wire::DT_INT8, kInt8},
    {wire::DT_INT16, kInt16},
    {wire::DT_INT32, kInt32},
    {wire::DT_INT64, kInt64},
    {wire::DT_UINT8, kUint8},
    {wire::DT_UINT16, kUint16},
    {wire::DT_UINT32, kUint32},
    {wire::DT_UINT64, kUint64},
    {wire::DT_QINT8, kInt8},
    {wire::DT_QINT16, kInt16},
    {wire::DT_QINT32, kInt32},
    {wire::DT_QUINT8, kUint8},
    {wire::DT_QUINT16, kUint16},
    {wire::DT_COMPLEX32, kComplex32},
    {wire::DT_COMPLEX64, kComplex64},
    {wire::DT_COMPLEX128, kComplex128},
    {wire::DT_FLOAT8_E5M2, kFloat8E5M2},
    {wire::DT_FLOAT8_E4M3FN, kFloat8E4M3},
    {wire::DT_INT4, kInt8, 4},
    {wire::DT_INT2, kInt8, 2},
    {wire::DT_UINT2, kUint8, 2},
    {wire::DT_UINT1, kUint8, 1},
    {wire::DT_HIFLOAT8, kFloat32, 8},
    {wire::DT_FLOAT8_E8M0, kFloat32, 8},
    {wire::DT_FLOAT4_E2M1, kFloat32, 4},
    {wire::DT_FLOAT4_E1M2, kFloat32, 4},
};

Encoding EncodingOf(std::int32_t data_type) {
  const auto* found = std::ranges::find(kEncodings, data_type, &Encoding::data_type);
  return found == std::end(kEncodings) ? Encoding{data_type, kUnknown} : *found;
}

std::string NameOrNumber(std::string_view name, std::string_view prefix, std::int32_t number) {
  return name.empty() ? absl::StrCat(number) : std::string(absl::StripPrefix(name, prefix));
}

}  // namespace

std::string DataTypeName(std::int32_t data_type) {
  return NameOrNumber(wire::DataType_Name(data_type), "DT_", data_type);
}

std::string FormatName(std::int32_t format) {
  return NameOrNumber(wire::Format_Name(format), "FORMAT_", format);
}

std::optional<std::int32_t> DataTypeNamed(std::string_view name) {
  wire::DataType type = wire::DT_UNDEFINED;
  if (!wire::DataType_Parse(absl::StrCat("DT_", absl::StripPrefix(name, "DT_")), &type)) {
    return std::nullopt;
  }
  return type;
}

int StoredBits(std::int32_t data_type) {
  const Encoding encoding = EncodingOf(data_type);
  if (encoding.narrower_bits != 0) return encoding.narrower_bits;
  return 8 * static_cast<int>(ElementSize(encoding.values));
}

ElementType ValueType(std::int32_t data_type) { return EncodingOf(data_type).values; }

}  // namespace tensortap::adump
