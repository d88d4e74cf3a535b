#include "common/formats/dump/tensor_text.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "common/formats/json/json_text.h"

namespace tensortap {
namespace {

constexpr int kExponentBias = 2048;
constexpr int kMantissaBits = 23;  // A sign bit comes on top of these.

constexpr auto kBase64Pairs = [] {
  constexpr char kDigits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::array<std::array<char, 2>, 4096> pairs{};
  for (std::size_t bits = 0; bits < pairs.size(); ++bits) {
    pairs[bits] = {kDigits[bits >> 6], kDigits[bits & 63]};
  }
  return pairs;
}();

char* PutTwelveBits(std::uint32_t bits, char* at) {
  std::memcpy(at, kBase64Pairs[bits & 4095].data(), 2);
  return at + 2;
}

// The exponent must be that of a normal double.
double PowerOfTwo(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

// An integer is printed from its own digits even as a float, which keeps all 64 bits.
char* PutExtreme(ElementType type, Extreme extreme, bool as_float, char* at) {
  if (type == ElementType::kBool) return Put(extreme.unsigned_integer != 0 ? "true" : "false", at);
  if (IsSignedInteger(type)) {
    at = PutInteger(extreme.signed_integer, at);
  } else if (IsUnsignedInteger(type)) {
    at = PutInteger(extreme.unsigned_integer, at);
  } else {
    return PutReal(extreme.real, at);
  }
  return as_float ? Put(".0", at) : at;
}

}  // namespace

char* PutClassicStatistics(const TensorHead& head, const Statistics* statistics, char* at,
                           Dialect dialect) {
  if (statistics == nullptr) return Put(R"("Max":null,"Min":null,"Mean":null,"Norm":null,)", at);
  const ElementType type = head.element_type;
  const bool is_array = (head.flags & kTensorIsArray) != 0;
  const bool as_float = !is_array && head.rank != 0;
  at = PutExtreme(type, statistics->max, as_float, Put(R"("Max":)", at));
  at = PutExtreme(type, statistics->min, as_float, Put(R"(,"Min":)", at));
  at = Put(R"(,"Mean":)", at);
  if (type == ElementType::kBool && !is_array) {
    at = Put(R"(null,"Norm":null)", at);
  } else if (IsComplex(type) && !dialect.has_complex_norm) {
    at = Put(R"(,"Norm":null)", PutReal(statistics->mean, at));
  } else if (head.rank == 0 && !is_array && type != ElementType::kFloat4E2M1X2) {
    at = PutExtreme(type, statistics->max, as_float, at);
    at = PutExtreme(type, statistics->max, as_float, Put(R"(,"Norm":)", at));
  } else {
    at = PutReal(statistics->mean, at);
    at = PutReal(statistics->norm, Put(R"(,"Norm":)", at));
  }
  return Put(",", at);
}

bool HasSaturated(const Statistics& statistics) {
  return statistics.inf_count != 0 && std::isfinite(statistics.max.real) &&
         std::isfinite(statistics.min.real);
}

char* PutExtraStatistics(const Statistics& statistics, char* at) {
  at = PutInteger(statistics.nan_count, Put(R"("nan":)", at));
  at = HasSaturated(statistics) ? Put(R"(,"inf":0,"overflow":true)", at)
                                : PutInteger(statistics.inf_count, Put(R"(,"inf":)", at));
  at = PutInteger(statistics.zero_count, Put(R"(,"zeros":)", at));
  return Put(",", PutSketch(statistics.sketch, Put(R"(,"sketch":)", at)));
}

char* PutSketch(std::span<const double, kSketchBuckets> sketch, char* at) {
  // Without their signs, doubles are in the order of their bits, with NaNs above the rest.
  std::uint64_t largest_bits = 0;
  for (const double bucket : sketch) {
    largest_bits = std::max(largest_bits, std::bit_cast<std::uint64_t>(bucket) << 1);
  }
  const auto largest = std::bit_cast<double>(largest_bits >> 1);
  if (!std::isfinite(largest)) return Put("null", at);
  int exponent = static_cast<int>(largest_bits >> 53) - 1022;
  if (!std::isnormal(largest)) std::frexp(largest, &exponent);
  // The scale is split into two factors, because a single one would overflow for the smallest
  // doubles.
  const int shift = kMantissaBits - exponent;
  const double first_factor = PowerOfTwo(shift / 2);
  const double second_factor = PowerOfTwo(shift - (shift / 2));

  std::array<std::int32_t, kSketchBuckets> mantissas;
  for (std::size_t bucket = 0; bucket < mantissas.size(); ++bucket) {
    constexpr std::int32_t kLimit = (1 << kMantissaBits) - 1;
    const double scaled = sketch[bucket] * first_factor * second_factor;
    const auto rounded = static_cast<std::int32_t>(scaled + std::copysign(0.5, scaled));
    mantissas[bucket] = std::min(std::max(rounded, -kLimit), kLimit);
  }
  at = PutTwelveBits(kExponentBias - shift, Put("\"", at));
  for (const std::uint32_t mantissa : mantissas) {
    at = PutTwelveBits(mantissa, PutTwelveBits(mantissa >> 12, at));
  }
  return Put("\"", at);
}

}  // namespace tensortap
