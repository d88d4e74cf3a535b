// Decodes the floating-point types whose bits don't fit the fields of a float16. The code compiles
// for the GPU too.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>

#include "proto/abi/statistics.h"

namespace tensortap::stats {

// A packed element's second value goes to the bucket that lies this far after its first value's.
inline constexpr unsigned kSecondValueBuckets = kSketchBuckets / 2;

constexpr int ValuesPerElement(ElementType type) {
  return type == ElementType::kFloat4E2M1X2 ? 2 : 1;
}

// Decodes a sign, an exponent and a mantissa, with subnormals. Every code is taken as finite, and
// the exponent has at most five bits.
constexpr float DecodeFiniteFloat(unsigned code, int exponent_bits, int mantissa_bits, int bias) {
  const unsigned one = 1U << mantissa_bits;
  const unsigned mantissa = code & (one - 1);
  const auto exponent = static_cast<int>((code >> mantissa_bits) & ((1U << exponent_bits) - 1));
  const int power = (exponent == 0 ? 1 : exponent) - bias - mantissa_bits;
  const float magnitude = static_cast<float>(exponent == 0 ? mantissa : one + mantissa) *
                          std::bit_cast<float>((127 + power) << 23);
  return (code >> (exponent_bits + mantissa_bits)) != 0 ? -magnitude : magnitude;
}

constexpr float DecodeFloat8E4M3Fnuz(unsigned code) {
  return code == 0x80 ? std::numeric_limits<float>::quiet_NaN() : DecodeFiniteFloat(code, 4, 3, 8);
}

constexpr float DecodeFloat8E5M2Fnuz(unsigned code) {
  return code == 0x80 ? std::numeric_limits<float>::quiet_NaN() : DecodeFiniteFloat(code, 5, 2, 16);
}

constexpr float DecodeFloat8E8M0(unsigned code) {
  if (code == 0xFF) return std::numeric_limits<float>::quiet_NaN();
  return code == 0 ? 0x1p-127F : std::bit_cast<float>(code << 23);
}

// These two take a whole byte, whose low four bits are its first value.
constexpr float DecodeFirstFloat4(unsigned code) { return DecodeFiniteFloat(code & 0xF, 2, 1, 1); }
constexpr float DecodeSecondFloat4(unsigned code) { return DecodeFirstFloat4(code >> 4); }

}  // namespace tensortap::stats
