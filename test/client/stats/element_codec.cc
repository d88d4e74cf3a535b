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

int Bits(ElementType type) { return 8 * static_cast<int>(ElementSize(type)); }

int FractionBits(ElementType type) {
  switch (type) {
    case ElementType::kFloat8E4M3:
      return 3;
    case ElementType::kFloat8E5M2:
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

int Bias(ElementType type) { return (1 << (Bits(type) - FractionBits(type) - 2)) - 1; }
std::uint64_t SignBit(ElementType type) { return std::uint64_t{1} << (Bits(type) - 1); }

// Returns the bits of +Inf, or of NaN in the type that has no infinity.
std::uint64_t FirstNonFinite(ElementType type) {
  if (type == ElementType::kFloat8E4M3) return 0x7F;
  return SignBit(type) - (std::uint64_t{1} << FractionBits(type));
}

long double DecodeMagnitude(ElementType type, std::uint64_t bits) {
  if (bits >= FirstNonFinite(type)) {
    const bool infinite = bits == FirstNonFinite(type) && type != ElementType::kFloat8E4M3;
    return infinite ? HUGE_VALL : std::numeric_limits<long double>::quiet_NaN();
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

}  // namespace

ElementType PartType(ElementType type) {
  if (type == ElementType::kComplex32) return ElementType::kFloat16;
  if (type == ElementType::kComplex64) return ElementType::kFloat32;
  return type == ElementType::kComplex128 ? ElementType::kFloat64 : type;
}

bool IsFloating(ElementType type) { return FractionBits(type) != 0; }

long double LargestFinite(ElementType type) {
  if (IsFloating(type)) return DecodeMagnitude(type, FirstNonFinite(type) - 1);
  return std::ldexp(1.0L, Bits(type) - (IsSignedInteger(type) ? 1 : 0)) - 1;
}

long double SmallestPositive(ElementType type) {
  return IsFloating(type) ? DecodeMagnitude(type, 1) : 1;
}

long double Decode(ElementType type, const std::byte* element) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, element, ElementSize(type));
  const bool negative = (bits & SignBit(type)) != 0;
  if (IsFloating(type)) return (negative ? -1 : 1) * DecodeMagnitude(type, bits & ~SignBit(type));
  if (type == ElementType::kBool) return bits != 0 ? 1 : 0;
  const auto value = static_cast<long double>(bits);
  return IsSignedInteger(type) && negative ? value - std::ldexp(1.0L, Bits(type)) : value;
}

void Encode(ElementType type, long double value, std::byte* element) {
  std::uint64_t bits = 0;
  if (IsFloating(type)) {
    bits = EncodeMagnitude(type, std::abs(value)) | (std::signbit(value) ? SignBit(type) : 0);
  } else if (!std::isnan(value)) {
    const long double largest = LargestFinite(type);
    value = std::clamp(value, IsSignedInteger(type) ? -largest - 1 : 0, largest);
    bits = static_cast<std::uint64_t>(std::abs(value));
    if (value < 0) bits = 0 - bits;
  }
  std::memcpy(element, &bits, ElementSize(type));
}

}  // namespace tensortap::testing
