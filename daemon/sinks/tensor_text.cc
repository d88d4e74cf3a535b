#include "daemon/sinks/tensor_text.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string_view>

#include "daemon/sinks/json_text.h"

namespace tensortap {
namespace {

constexpr char kBase64[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
constexpr int kExponentBias = 2048;
constexpr int kMantissaBits = 23;  // And a sign.

// An integer is printed from its own digits even as a float, which keeps all 64 bits.
void AppendExtreme(ElementType type, Extreme extreme, bool as_float, std::string& out) {
  if (type == ElementType::kBool) {
    out += extreme.unsigned_integer != 0 ? "true" : "false";
    return;
  }
  if (IsSignedInteger(type)) {
    AppendInteger(extreme.signed_integer, out);
  } else if (IsUnsignedInteger(type)) {
    AppendInteger(extreme.unsigned_integer, out);
  } else {
    AppendReal(extreme.real, out);
    return;
  }
  if (as_float) out += ".0";
}

}  // namespace

void AppendClassicStatistics(const TensorHead& head, const Statistics* statistics,
                             std::string& out) {
  if (statistics == nullptr) {
    out += R"("Max":null,"Min":null,"Mean":null,"Norm":null,)";
    return;
  }
  const ElementType type = head.element_type;
  const bool is_array = (head.flags & kTensorIsArray) != 0;
  const bool as_float = !is_array && head.rank != 0;
  out += R"("Max":)";
  AppendExtreme(type, statistics->max, as_float, out);
  out += R"(,"Min":)";
  AppendExtreme(type, statistics->min, as_float, out);
  out += R"(,"Mean":)";
  if (type == ElementType::kBool && !is_array) {
    out += R"(null,"Norm":null)";
  } else if (IsComplex(type)) {
    AppendReal(statistics->mean, out);
    out += R"(,"Norm":null)";
  } else if (head.rank == 0 && !is_array) {
    AppendExtreme(type, statistics->max, as_float, out);
    out += R"(,"Norm":)";
    AppendExtreme(type, statistics->max, as_float, out);
  } else {
    AppendReal(statistics->mean, out);
    out += R"(,"Norm":)";
    AppendReal(statistics->norm, out);
  }
  out += ',';
}

void AppendExtraStatistics(const Statistics& statistics, std::string& out) {
  out += R"("nan":)";
  AppendInteger(statistics.nan_count, out);
  out += R"(,"inf":)";
  AppendInteger(statistics.inf_count, out);
  out += R"(,"zeros":)";
  AppendInteger(statistics.zero_count, out);
  out += R"(,"sketch":)";
  AppendSketch(statistics.sketch, out);
  out += ',';
}

void AppendSketch(std::span<const double, kSketchBuckets> sketch, std::string& out) {
  double largest = 0;
  for (const double bucket : sketch) {
    if (!std::isfinite(bucket)) {
      out += "null";
      return;
    }
    largest = std::max(largest, std::abs(bucket));
  }
  int exponent = 0;
  std::frexp(largest, &exponent);
  // In two factors, as one would overflow for the smallest doubles.
  const int shift = kMantissaBits - exponent;
  const double first_factor = std::ldexp(1.0, shift / 2);
  const double second_factor = std::ldexp(1.0, shift - (shift / 2));

  char text[4 + (4 * kSketchBuckets)];
  char* next = text;
  const auto put_digits = [&next](std::uint32_t bits, int digits) {
    for (int digit = digits - 1; digit >= 0; --digit) *next++ = kBase64[(bits >> (6 * digit)) & 63];
  };
  *next++ = '"';
  put_digits(kExponentBias - shift, 2);
  for (const double bucket : sketch) {
    constexpr std::int32_t kLimit = (1 << kMantissaBits) - 1;
    const double scaled = bucket * first_factor * second_factor;
    const auto rounded = static_cast<std::int32_t>(scaled + std::copysign(0.5, scaled));
    put_digits(std::clamp(rounded, -kLimit, kLimit), 4);
  }
  *next = '"';
  out.append(text, sizeof text);
}

}  // namespace tensortap
