#include "common/formats/tensor/narrow_floats.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>

#include "common/base/file_io.h"

namespace tensortap {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <typename Code>
void WidenEach(std::string_view elements, auto widen, char* out) {
  for (std::size_t i = 0; i < elements.size() / sizeof(Code); ++i) {
    const auto value = widen(LoadAt<Code>(elements.data() + (i * sizeof(Code))));
    std::memcpy(out + (i * sizeof value), &value, sizeof value);
  }
}

// Decodes every possible code once, and then looks the elements up.
template <typename Code, float (*kDecode)(unsigned)>
void WidenByTable(std::string_view elements, char* out) {
  static const auto* const kTable = [] {
    auto* table = new std::array<float, std::size_t{1} << (8 * sizeof(Code))>;
    for (unsigned code = 0; code < table->size(); ++code) (*table)[code] = kDecode(code);
    return table;
  }();
  WidenEach<Code>(elements, [table = kTable](Code code) { return (*table)[code]; }, out);
}

}  // namespace

float DecodeFiniteFloat(unsigned code, int exponent_bits, int mantissa_bits, int bias) {
  const unsigned one = 1U << mantissa_bits;
  const unsigned mantissa = code & (one - 1);
  const auto exponent = static_cast<int>((code >> mantissa_bits) & ((1U << exponent_bits) - 1));
  const float magnitude = std::ldexp(static_cast<float>(exponent == 0 ? mantissa : one + mantissa),
                                     std::max(exponent, 1) - bias - mantissa_bits);
  return (code >> (exponent_bits + mantissa_bits)) != 0 ? -magnitude : magnitude;
}

float DecodeFloat16(unsigned code) {
  const unsigned magnitude = code & 0x7fff;
  if (magnitude > 0x7c00) return kNan;
  const float value = DecodeFiniteFloat(code, 5, 10, 15);
  return magnitude == 0x7c00 ? std::copysign(kInfinity, value) : value;
}

float DecodeFloat8E4M3(unsigned code) {
  return (code & 0x7f) == 0x7f ? kNan : DecodeFiniteFloat(code, 4, 3, 7);
}

float DecodeFloat8E4M3Fnuz(unsigned code) {
  return code == 0x80 ? kNan : DecodeFiniteFloat(code, 4, 3, 8);
}

float DecodeFloat8E5M2Fnuz(unsigned code) {
  return code == 0x80 ? kNan : DecodeFiniteFloat(code, 5, 2, 16);
}

float DecodeFloat8E8M0(unsigned code) {
  return code == 0xff ? kNan : std::ldexp(1.0F, static_cast<int>(code) - 127);
}

ElementType NumpyType(ElementType type) {
  using enum ElementType;
  if (type == kFloat4E2M1X2) return kUint8;
  if (type == kBfloat16 || (IsFloatingPoint(type) && ElementSize(type) == 1)) return kFloat32;
  return type == kComplex32 ? kComplex64 : type;
}

void WidenToFloat32(ElementType type, std::string_view elements, char* out) {
  switch (type) {
    case ElementType::kBfloat16:
      return WidenEach<std::uint16_t>(elements, [](std::uint32_t code) { return code << 16; }, out);
    case ElementType::kFloat8E4M3:
      return WidenByTable<std::uint8_t, DecodeFloat8E4M3>(elements, out);
    case ElementType::kFloat8E5M2:
      return WidenByTable<std::uint8_t, DecodeFloat8E5M2>(elements, out);
    case ElementType::kFloat8E4M3Fnuz:
      return WidenByTable<std::uint8_t, DecodeFloat8E4M3Fnuz>(elements, out);
    case ElementType::kFloat8E5M2Fnuz:
      return WidenByTable<std::uint8_t, DecodeFloat8E5M2Fnuz>(elements, out);
    case ElementType::kFloat8E8M0:
      return WidenByTable<std::uint8_t, DecodeFloat8E8M0>(elements, out);
    default:
      return WidenByTable<std::uint16_t, DecodeFloat16>(elements, out);
  }
}

}  // namespace tensortap
