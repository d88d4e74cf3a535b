#include "common/formats/json/real_text.h"

#include <fmt/compile.h>

#include <algorithm>
#include <cmath>

#include "common/formats/json/json_text.h"

namespace tensortap {

char* PutReal(double value, char* at) {
  if (std::isnan(value)) return Put("NaN", at);
  if (std::isinf(value)) return Put(value > 0 ? "Infinity" : "-Infinity", at);
  char* const end = fmt::format_to(at, FMT_COMPILE("{}"), value);
  // fmt spells a float as Python does, except that it leaves ".0" off a whole number.
  return std::none_of(at, end, [](char c) { return c == '.' || c == 'e'; }) ? Put(".0", end) : end;
}

std::string PythonReal(double number) {
  if (!std::isfinite(number)) return std::isnan(number) ? "nan" : number > 0 ? "inf" : "-inf";
  char digits[kMaxNumberBytes];
  return {digits, PutReal(number, digits)};
}

}  // namespace tensortap
