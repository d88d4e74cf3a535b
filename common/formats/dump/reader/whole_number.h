// Reads sizes and counts, which other tools may have saved as 5.0 or "5".
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/strings/numbers.h"

namespace tensortap::analysis {

// Past 2^53, a double no longer tells which integer was meant.
inline std::optional<std::int64_t> WholeNumber(double number) {
  if (number != std::floor(number) || std::abs(number) > 0x1p53) return std::nullopt;
  return static_cast<std::int64_t>(number);
}

inline std::optional<std::int64_t> WholeNumber(std::string_view text) {
  if (std::int64_t exact = 0; absl::SimpleAtoi(text, &exact)) return exact;
  double number = 0;
  return absl::SimpleAtod(text, &number) ? WholeNumber(number) : std::nullopt;
}

}  // namespace tensortap::analysis
