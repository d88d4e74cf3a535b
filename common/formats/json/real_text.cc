#include "common/formats/json/real_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "common/formats/json/json_text.h"

namespace tensortap {
namespace {

constexpr int kMaxDigits = 17;
// Python's repr uses an exponent outside these.
constexpr int kMinPlainExponent = -4;
constexpr int kMaxPlainExponent = 15;

// Eight digits of a number below 10^8, the first in the lowest byte, by halving within one word.
inline std::uint64_t EightDigits(std::uint64_t number) {
  static_assert(std::endian::native == std::endian::little);
  const std::uint64_t fours = (number / 10000) | ((number % 10000) << 32);
  const std::uint64_t hundreds = ((fours * 10486) >> 20) & 0x0000007f0000007f;
  const std::uint64_t twos = hundreds | ((fours - (100 * hundreds)) << 16);
  const std::uint64_t tens = ((twos * 103) >> 10) & 0x000f000f000f000f;
  return (tens | ((twos - (10 * tens)) << 8)) + 0x3030303030303030;
}

char* PutExponent(int exponent, char* at) {
  at = Put(exponent < 0 ? "e-" : "e+", at);
  if (std::abs(exponent) < 10) at = Put("0", at);
  return PutInteger(std::abs(exponent), at);
}

}  // namespace

// fmt finds the digits. Its own printing of them takes as long again.
char* PutReal(double value, char* at) {
  if (std::isnan(value)) return Put("NaN", at);
  *at = '-';
  at += std::signbit(value) ? 1 : 0;
  if (std::isinf(value)) return Put("Infinity", at);
  if (value == 0) return Put("0.0", at);

  const auto decimal = fmt::detail::dragonbox::to_decimal(std::abs(value));
  const int count = fmt::detail::count_digits(decimal.significand);
  const int exponent = decimal.exponent + count - 1;
  // Right-aligned in the first 17 bytes, and followed by zeros.
  char padded[3 * kMaxDigits];
  std::memset(padded, '0', sizeof padded);
  constexpr std::uint64_t kEight = 100'000'000;
  const std::uint64_t upper = decimal.significand / kEight;
  const std::uint64_t words[] = {EightDigits(upper % kEight),
                                 EightDigits(decimal.significand % kEight)};
  padded[0] = static_cast<char>('0' + (upper / kEight));
  std::memcpy(padded + 1, words, sizeof words);
  const char* const digits = padded + kMaxDigits - count;

  const bool is_plain = exponent >= kMinPlainExponent && exponent <= kMaxPlainExponent;
  if (is_plain && exponent < 0) {
    Put("0.000", at);
    at += 1 - exponent;
    std::memcpy(at, digits, kMaxDigits);
    return at + count;
  }
  const int whole = is_plain ? exponent + 1 : 1;
  std::memcpy(at, digits, kMaxDigits);
  at[whole] = '.';
  std::memcpy(at + whole + 1, digits + whole, kMaxDigits);
  if (is_plain) return at + 1 + std::max(count, whole + 1);
  return PutExponent(exponent, at + (count == 1 ? 1 : count + 1));
}

std::string PythonReal(double number) {
  if (!std::isfinite(number)) return std::isnan(number) ? "nan" : number > 0 ? "inf" : "-inf";
  char digits[kMaxNumberBytes];
  return {digits, PutReal(number, digits)};
}

}  // namespace tensortap
