// The statistics of one tensor. The kernels compute them, and the ring carries them unchanged.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tensortap {

inline constexpr int kMaxTensorRank = 64;
inline constexpr int kSketchBuckets = 16;

// The numbers are part of the ring's layout and of the C API.
enum class ElementType : std::uint8_t {
  kUnknown = 0,
  kBool = 1,
  kInt8 = 2,
  kInt16 = 3,
  kInt32 = 4,
  kInt64 = 5,
  kUint8 = 6,
  kUint16 = 7,
  kUint32 = 8,
  kUint64 = 9,
  kFloat8E4M3 = 10,  // This is the "fn" variant, which has no infinities.
  kFloat8E5M2 = 11,
  kFloat16 = 12,
  kBfloat16 = 13,
  kFloat32 = 14,
  kFloat64 = 15,
  kComplex32 = 16,
  kComplex64 = 17,
  kComplex128 = 18,
  // The two "fnuz" types have no infinities, and their only NaN has the bits of -0.
  kFloat8E4M3Fnuz = 19,
  kFloat8E5M2Fnuz = 20,
  kFloat8E8M0 = 21,    // Each value is a power of two, or NaN.
  kFloat4E2M1X2 = 22,  // Each element is one byte that holds two values.
};

inline constexpr ElementType kLastElementType = ElementType::kFloat4E2M1X2;

constexpr bool IsSignedInteger(ElementType type) {
  return type == ElementType::kInt8 || type == ElementType::kInt16 || type == ElementType::kInt32 ||
         type == ElementType::kInt64;
}

constexpr bool IsUnsignedInteger(ElementType type) {
  return type == ElementType::kUint8 || type == ElementType::kUint16 ||
         type == ElementType::kUint32 || type == ElementType::kUint64;
}

constexpr bool IsFloatingPoint(ElementType type) {
  return type == ElementType::kFloat8E4M3 || type == ElementType::kFloat8E5M2 ||
         type == ElementType::kFloat16 || type == ElementType::kBfloat16 ||
         type == ElementType::kFloat32 || type == ElementType::kFloat64 ||
         type == ElementType::kFloat8E4M3Fnuz || type == ElementType::kFloat8E5M2Fnuz ||
         type == ElementType::kFloat8E8M0 || type == ElementType::kFloat4E2M1X2;
}

constexpr bool IsComplex(ElementType type) {
  return type == ElementType::kComplex32 || type == ElementType::kComplex64 ||
         type == ElementType::kComplex128;
}

// Returns the bytes per element, or 0 for kUnknown and for a number that names no type.
constexpr std::size_t ElementSize(ElementType type) {
  switch (type) {
    case ElementType::kBool:
    case ElementType::kInt8:
    case ElementType::kUint8:
    case ElementType::kFloat8E4M3:
    case ElementType::kFloat8E5M2:
    case ElementType::kFloat8E4M3Fnuz:
    case ElementType::kFloat8E5M2Fnuz:
    case ElementType::kFloat8E8M0:
    case ElementType::kFloat4E2M1X2:
      return 1;
    case ElementType::kInt16:
    case ElementType::kUint16:
    case ElementType::kFloat16:
    case ElementType::kBfloat16:
      return 2;
    case ElementType::kInt32:
    case ElementType::kUint32:
    case ElementType::kFloat32:
    case ElementType::kComplex32:
      return 4;
    case ElementType::kInt64:
    case ElementType::kUint64:
    case ElementType::kFloat64:
    case ElementType::kComplex64:
      return 8;
    case ElementType::kComplex128:
      return 16;
    case ElementType::kUnknown:
      break;
  }
  return 0;
}

// An extreme is a maximum or a minimum. A double can't hold every 64-bit integer, so the element
// type decides which member is used: `real` for floats and for the magnitudes of complex numbers,
// and `unsigned_integer` for bool as well as for unsigned types.
union Extreme {
  double real;
  std::int64_t signed_integer;
  std::uint64_t unsigned_integer;
};

// Max, min, mean and norm follow IEEE arithmetic: one NaN makes all four NaN, and +Inf with -Inf
// gives a NaN mean and an infinite norm. Complex elements count by their magnitudes.
struct Statistics {
  Extreme max;
  Extreme min;
  double mean;
  double norm;
  std::uint64_t nan_count;
  std::uint64_t inf_count;
  std::uint64_t zero_count;
  // This is a CountSketch of the finite elements. docs/reference/statistics.md defines it.
  double sketch[kSketchBuckets];
};
static_assert(sizeof(Statistics) == 184);

}  // namespace tensortap
