#include "common/formats/adump/unpack.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <limits>

#include "common/formats/adump/data_types.h"
#include "common/formats/tensor/narrow_floats.h"
#include "proto/adump/dump_data.pb.h"

namespace tensortap::adump {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// After the sign, a prefix tells the exponent's width: 11 is 4 bits, 10 is 3, 01 is 2, 001 is 1 and
// 0001 is none. The exponent is a sign and a magnitude whose leading 1 is left out.
float HiFloat8(unsigned code) {
  const unsigned rest = code & 0x7f;
  const float sign = rest == code ? 1 : -1;
  if (rest == 0) return code == 0 ? 0 : kNan;
  if (rest == 0x6f) return sign * kInfinity;
  if (rest < 8) return std::ldexp(sign, static_cast<int>(rest) - 23);
  const int exponent_bits = static_cast<int>(rest >= 0x20 ? (rest >> 5) + 1 : rest >> 4);
  const int mantissa_bits = std::min(3, 5 - exponent_bits);
  int exponent = 0;
  if (exponent_bits > 0) {
    const unsigned leading = 1U << (exponent_bits - 1);
    const unsigned field = rest >> mantissa_bits;
    exponent = static_cast<int>(leading | (field & (leading - 1)));
    if ((field & leading) != 0) exponent = -exponent;
  }
  const unsigned one = 1U << mantissa_bits;
  return std::ldexp(sign * static_cast<float>(one | (rest & (one - 1))), exponent - mantissa_bits);
}

// Decodes one element of a type that has at most 8 bits.
float ValueOf(std::int32_t data_type, unsigned code) {
  switch (data_type) {
    case wire::DT_INT4:
      return static_cast<float>(code ^ 8) - 8;
    case wire::DT_INT2:
      return static_cast<float>(code ^ 2) - 2;
    case wire::DT_HIFLOAT8:
      return HiFloat8(code);
    case wire::DT_FLOAT8_E8M0:
      return DecodeFloat8E8M0(code);
    case wire::DT_FLOAT4_E2M1:
      return DecodeFloat4(code);
    case wire::DT_FLOAT4_E1M2:
      return DecodeFiniteFloat(code, 1, 2, 1);
    default:
      return static_cast<float>(code);
  }
}

// Returns what each byte unpacks to. Low bits come first, except in UINT1, where we follow
// msaccucmp.
template <typename Value, int kBits>
auto ByteTable(std::int32_t data_type) {
  std::array<std::array<Value, 8 / kBits>, 256> table{};
  for (unsigned byte = 0; byte < table.size(); ++byte) {
    for (int place = 0; place < 8 / kBits; ++place) {
      const int shift = kBits == 1 ? 7 - place : place * kBits;
      const unsigned code = (byte >> shift) & ((1U << kBits) - 1);
      table[byte][place] = static_cast<Value>(ValueOf(data_type, code));
    }
  }
  return table;
}

template <std::int32_t kDataType, typename Value, int kBits>
void UnpackBytes(std::string_view stored, char* out) {
  static const auto kTable = ByteTable<Value, kBits>(kDataType);
  for (const char byte : stored) {
    std::memcpy(out, &kTable[static_cast<std::uint8_t>(byte)], sizeof(kTable[0]));
    out += sizeof(kTable[0]);
  }
}

}  // namespace

void Unpack(std::int32_t data_type, std::string_view stored, char* out) {
  using enum wire::DataType;
  switch (data_type) {
    case DT_INT4:
      return UnpackBytes<DT_INT4, std::int8_t, 4>(stored, out);
    case DT_INT2:
      return UnpackBytes<DT_INT2, std::int8_t, 2>(stored, out);
    case DT_UINT2:
      return UnpackBytes<DT_UINT2, std::uint8_t, 2>(stored, out);
    case DT_UINT1:
      return UnpackBytes<DT_UINT1, std::uint8_t, 1>(stored, out);
    case DT_HIFLOAT8:
      return UnpackBytes<DT_HIFLOAT8, float, 8>(stored, out);
    case DT_FLOAT8_E8M0:
      return UnpackBytes<DT_FLOAT8_E8M0, float, 8>(stored, out);
    case DT_FLOAT4_E2M1:
      return UnpackBytes<DT_FLOAT4_E2M1, float, 4>(stored, out);
    case DT_FLOAT4_E1M2:
      return UnpackBytes<DT_FLOAT4_E1M2, float, 4>(stored, out);
    default:
      return WidenToFloat32(ValueType(data_type), stored, out);
  }
}

}  // namespace tensortap::adump
