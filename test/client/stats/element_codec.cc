#include "test/client/stats/element_codec.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>

#include "proto/abi/statistics.h"

namespace tensortap::testing {
namespace {

constexpr long double kNan = std::numeric_limits<long double>::quiet_NaN();

int Bits(ElementType type) {
  return type == ElementType::kFloat4E2M1X2 ? 4 : 8 * static_cast<int>(ElementSize(type));
}

bool IsFnuz(ElementType type) {
  return type == ElementType::kFloat8E4M3Fnuz || type == ElementType::kFloat8E5M2Fnuz;
}

int FractionBits(ElementType type) {
  switch (type) {
    case ElementType::kFloat4E2M1X2:
      return 1;
    case ElementType::kFloat8E4M3:
    case ElementType::kFloat8E4M3Fnuz:
      return 3;
    case ElementType::kFloat8E5M2:
    case ElementType::kFloat8E5M2Fnuz:
      return 2;
    case ElementType::kFloat16:
      return 10;
    case ElementType::kBfloat16:
      return 7;
    case ElementType::kFloat32:
      return 23;
    case ElementType::kFloat64:
      return 52;
    default:
      return 0;
  }
}

int Bias(ElementType type) {
  return (1 << (Bits(type) - FractionBits(type) - 2)) - (IsFnuz(type) ? 0 : 1);
}
std::uint64_t SignBit(ElementType type) { return std::uint64_t{1} << (Bits(type) - 1); }

// Returns the bits of +Inf, or of NaN in a type that has no infinity, or else those of -0.
std::uint64_t FirstNonFinite(ElementType type) {
  if (type == ElementType::kFloat8E4M3) return 0x7F;
  if (IsFnuz(type) || type == ElementType::kFloat4E2M1X2) return SignBit(type);
  return SignBit(type) - (std::uint64_t{1} << FractionBits(type));
}

long double DecodeMagnitude(ElementType type, std::uint64_t bits) {
  if (bits >= FirstNonFinite(type)) {
    const bool infinite = bits == FirstNonFinite(type) && type != ElementType::kFloat8E4M3;
    return infinite ? HUGE_VALL : kNan;
  }
  const int exponent = std::max(1, static_cast<int>(bits >> FractionBits(type)));
  const std::uint64_t significand =
      bits - (static_cast<std::uint64_t>(exponent - 1) << FractionBits(type));
  return std::ldexp(static_cast<long double>(significand),
                    exponent - Bias(type) - FractionBits(type));
}

std::uint64_t EncodeMagnitude(ElementType type, long double magnitude) {
  if (std::isnan(magnitude)) return SignBit(type) - 1;
  if (std::isinf(magnitude)) return FirstNonFinite(type);
  if (magnitude == 0) return 0;
  magnitude = std::min(magnitude, LargestFinite(type));
  const int exponent = std::max(1, std::ilogb(magnitude) + Bias(type));
  const auto significand =
      static_cast<std::uint64_t>(std::ldexp(magnitude, Bias(type) + FractionBits(type) - exponent));
  return significand + (static_cast<std::uint64_t>(exponent - 1) << FractionBits(type));
}

std::uint64_t EncodeFloat(ElementType type, long double value) {
  if (type == ElementType::kFloat8E8M0) {
    return std::isfinite(value) ? std::clamp(std::ilogb(value), -127, 127) + 127 : 0xFF;
  }
  if (IsFnuz(type) && !std::isfinite(value)) return SignBit(type);
  const std::uint64_t magnitude = EncodeMagnitude(type, std::abs(value));
  const bool has_sign = std::signbit(value) && (!IsFnuz(type) || magnitude != 0);
  return magnitude | (has_sign ? SignBit(type) : 0);
}

}  // namespace

ElementType PartType(ElementType type) {
  if (type == ElementType::kComplex32) return ElementType::kFloat16;
  if (type == ElementType::kComplex64) return ElementType::kFloat32;
  return type == ElementType::kComplex128 ? ElementType::kFloat64 : type;
}

bool IsFloating(ElementType type) {
  return FractionBits(type) != 0 || type == ElementType::kFloat8E8M0;
}

long double LargestFinite(ElementType type) {
  if (type == ElementType::kFloat8E8M0) return 0x1p127L;
  if (IsFloating(type)) return DecodeMagnitude(type, FirstNonFinite(type) - 1);
  return std::ldexp(1.0L, Bits(type) - (IsSignedInteger(type) ? 1 : 0)) - 1;
}

long double SmallestPositive(ElementType type) {
  if (type == ElementType::kFloat8E8M0) return 0x1p-127L;
  return IsFloating(type) ? DecodeMagnitude(type, 1) : 1;
}

long double Decode(ElementType type, const std::byte* element) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, element, ElementSize(type));
  if (type == ElementType::kFloat8E8M0) {
    return bits == 0xFF ? kNan : std::ldexp(1.0L, static_cast<int>(bits) - 127);
  }
  if (IsFnuz(type) && bits == SignBit(type)) return kNan;
  if (type == ElementType::kFloat4E2M1X2) bits &= 0xF;
  const bool negative = (bits & SignBit(type)) != 0;
  if (IsFloating(type)) return (negative ? -1 : 1) * DecodeMagnitude(type, bits & ~SignBit(type));
  if (type == ElementType::kBool) return bits != 0 ? 1 : 0;
  const auto value = static_cast<long double>(bits);
  return IsSignedInteger(type) && negative ? value - std::ldexp(1.0L, Bits(type)) : value;
}

void Encode(ElementType type, long double value, std::byte* element) {
  std::uint64_t bits = 0;
  if (IsFloating(type)) {
    bits = EncodeFloat(type, value);
  } else if (!std::isnan(value)) {
    const long double largest = LargestFinite(type);
    value = std::clamp(value, IsSignedInteger(type) ? -largest - 1 : 0, largest);
    bits = static_cast<std::uint64_t>(std::abs(value));
    if (value < 0) bits = 0 - bits;
  }
  std::memcpy(element, &bits, ElementSize(type));
}

}  // namespace tensortap::testing
