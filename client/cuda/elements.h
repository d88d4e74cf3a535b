// Loads and decodes elements, in code that compiles for the GPU and for the host.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "client/cuda/launch.h"
#include "client/stats/checksum_factors.h"
#include "client/stats/small_floats.h"
#include "proto/abi/statistics.h"

namespace tensortap::cuda {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

template <typename Value>
Value Load(const std::byte* address) {
  Value value;
  __builtin_memcpy(&value, __builtin_assume_aligned(address, sizeof value), sizeof value);
  return value;
}

inline float FromFloat16(std::uint32_t bits) {
  return static_cast<float>(std::bit_cast<_Float16>(static_cast<std::uint16_t>(bits)));
}

inline float FromBfloat16(std::uint32_t bits) { return std::bit_cast<float>(bits << 16); }

// Returns whether the type has a Packed form.
constexpr bool IsPacked(ElementType type) {
  return type == ElementType::kFloat32 || type == ElementType::kBfloat16 ||
         type == ElementType::kFloat16;
}

// Holds one element, or a whole aligned vector of them, of a type that is summed as floats.
template <ElementType Type, int Lanes>
struct Packed {
  static constexpr int kLanes = Lanes;
  static constexpr bool kIsHalf = Type != ElementType::kFloat32;

  static Packed At(const std::byte* address) {
    if constexpr (Lanes > 1) {
      using Vector [[gnu::vector_size(kVectorBytes)]] = std::uint32_t;
      const auto vector = Load<Vector>(address);
      return {{vector[0], vector[1], vector[2], vector[3]}};
    } else if constexpr (kIsHalf) {
      return {{Load<std::uint16_t>(address)}};
    } else {
      return {{Load<std::uint32_t>(address)}};
    }
  }

  float operator[](int lane) const {
    if constexpr (!kIsHalf) return std::bit_cast<float>(words[lane]);
    const std::uint32_t pair = words[lane / 2];
    if constexpr (Type == ElementType::kFloat16) return FromFloat16(pair >> (lane % 2 * 16));
    return lane % 2 == 0 ? FromBfloat16(pair) : std::bit_cast<float>(pair & 0xFFFF0000);
  }

  // Returns what stands for a lane in a weight's checksum.
  [[nodiscard]] std::uint64_t Number(int lane, unsigned /*size*/) const {
    if constexpr (!kIsHalf) return static_cast<std::int32_t>(words[lane]);
    return static_cast<std::int16_t>(words[lane / 2] >> (lane % 2 * 16));
  }

  std::uint32_t words[Lanes > 1 ? kVectorBytes / 4 : 1];
};

// KeyOf returns an integer that sorts as `value` does, and RealOfKey is its inverse.
inline std::int64_t KeyOf(double value) {
  const auto bits = std::bit_cast<std::int64_t>(value);
  return bits < 0 ? bits ^ std::numeric_limits<std::int64_t>::max() : bits;
}

inline double RealOfKey(std::int64_t key) {
  return std::bit_cast<double>(KeyOf(std::bit_cast<double>(key)));
}

inline constexpr std::uint64_t kUint64KeyShift = std::uint64_t{1} << 63;

// Holds an element of any type.
struct Element {
  double value;
  double sketched;
  std::int64_t key;
};

inline Element RealElement(double value) {
  return {.value = value, .sketched = value, .key = KeyOf(value)};
}

inline Element IntegerElement(std::int64_t integer) {
  const auto value = static_cast<double>(integer);
  return {.value = value, .sketched = value, .key = integer};
}

inline Element ComplexElement(double real, double imaginary) {
  constexpr double kCosine = 0.5403023058681398;  // These are cos(1) and sin(1).
  constexpr double kSine = 0.8414709848078965;
  const double peak = __builtin_fmax(__builtin_fabs(real), __builtin_fabs(imaginary));
  const double scale = peak > 0x1p450 ? 0x1p-600 : peak < 0x1p-450 ? 0x1p600 : 1;
  const double x = real * scale;
  const double y = imaginary * scale;
  const double magnitude = __builtin_sqrt((x * x) + (y * y)) / scale;
  return {.value = magnitude,
          .sketched = (real * kCosine) + (imaginary * kSine),
          .key = KeyOf(magnitude)};
}

// Holds the bytes of one element of any type.
struct AnyBits {
  static AnyBits At(const std::byte* address, std::size_t size) {
    switch (size) {
      case 1:
        return {.low = Load<std::uint8_t>(address), .high = 0};
      case 2:
        return {.low = Load<std::uint16_t>(address), .high = 0};
      case 4:
        return {.low = Load<std::uint32_t>(address), .high = 0};
      default:
        return {.low = Load<std::uint64_t>(address),
                .high = size == 16 ? Load<std::uint64_t>(address + 8) : 0};
    }
  }

  [[nodiscard]] std::uint64_t Number(int /*lane*/, unsigned size) const {
    return stats::NumberOfBits(low, high, size);
  }

  // `value` chooses among the values of a packed element.
  [[nodiscard]] Element As(ElementType type, int value) const {
    const auto word = static_cast<std::uint32_t>(low);
    switch (type) {
      case ElementType::kBool:
        return IntegerElement(low != 0 ? 1 : 0);
      case ElementType::kInt8:
        return IntegerElement(static_cast<std::int8_t>(low));
      case ElementType::kInt16:
        return IntegerElement(static_cast<std::int16_t>(low));
      case ElementType::kInt32:
        return IntegerElement(static_cast<std::int32_t>(low));
      case ElementType::kUint64:
        return {.value = static_cast<double>(low),
                .sketched = static_cast<double>(low),
                .key = static_cast<std::int64_t>(low ^ kUint64KeyShift)};
      case ElementType::kFloat8E4M3:
        // Shifted into a float16's bit positions, the value comes out 2^8 times too small.
        return RealElement((word & 0x7F) == 0x7F
                               ? kNan
                               : 256 * FromFloat16(((word & 0x80) << 8) | ((word & 0x7F) << 7)));
      case ElementType::kFloat8E5M2:
        return RealElement(FromFloat16(word << 8));
      case ElementType::kFloat8E4M3Fnuz:
        return RealElement(stats::DecodeFloat8E4M3Fnuz(word));
      case ElementType::kFloat8E5M2Fnuz:
        return RealElement(stats::DecodeFloat8E5M2Fnuz(word));
      case ElementType::kFloat8E8M0:
        return RealElement(stats::DecodeFloat8E8M0(word));
      case ElementType::kFloat4E2M1X2:
        return RealElement(stats::DecodeFirstFloat4(word >> (4 * value)));
      case ElementType::kFloat16:
        return RealElement(FromFloat16(word));
      case ElementType::kBfloat16:
        return RealElement(FromBfloat16(word));
      case ElementType::kFloat32:
        return RealElement(std::bit_cast<float>(word));
      case ElementType::kFloat64:
        return RealElement(std::bit_cast<double>(low));
      case ElementType::kComplex32:
        return ComplexElement(FromFloat16(word), FromFloat16(word >> 16));
      case ElementType::kComplex64:
        return ComplexElement(std::bit_cast<float>(word),
                              std::bit_cast<float>(static_cast<std::uint32_t>(low >> 32)));
      case ElementType::kComplex128:
        return ComplexElement(std::bit_cast<double>(low), std::bit_cast<double>(high));
      default:
        return IntegerElement(static_cast<std::int64_t>(low));
    }
  }

  std::uint64_t low;
  std::uint64_t high;
};

}  // namespace tensortap::cuda
