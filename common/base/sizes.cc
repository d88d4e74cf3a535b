#include "common/base/sizes.h"

#include <cmath>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

namespace tensortap {
namespace {

constexpr double kMostBytes = 0x1p62;

}  // namespace

std::optional<std::uint64_t> ParseSize(std::string_view given) {
  const std::string lower = absl::AsciiStrToLower(given);
  std::string_view text = lower;
  const bool is_binary = absl::ConsumeSuffix(&text, "ib");
  const bool is_decimal = !is_binary && absl::ConsumeSuffix(&text, "b");
  const std::size_t unit =
      text.empty() ? std::string_view::npos : std::string_view("kmgtp").find(text.back());
  double scale = 1;
  if (unit != std::string_view::npos) {
    text.remove_suffix(1);
    scale = std::pow(is_decimal ? 1000 : 1024, unit + 1);
  } else if (is_binary) {
    return std::nullopt;
  }
  double number = 0;
  if (!absl::SimpleAtod(text, &number)) return std::nullopt;
  const double bytes = number * scale;
  if (bytes >= 1 && bytes <= kMostBytes) return static_cast<std::uint64_t>(bytes);
  return std::nullopt;
}

}  // namespace tensortap
