#include "common/base/user_text.h"

#include <utf8proc.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace tensortap {
namespace {

bool IsContinuation(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) == 0x80; }

bool IsPrintable(std::int32_t code) {
  const bool is_control = code < 0x20 || (code >= 0x7f && code < 0xa0);
  const bool changes_layout =
      (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return !is_control && !changes_layout;
}

}  // namespace

Character FirstCharacter(std::string_view text) {
  utf8proc_int32_t code = -1;
  const utf8proc_ssize_t bytes = utf8proc_iterate(
      reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
  if (bytes <= 0) return {.code = -1, .bytes = 1};
  return {.code = code, .bytes = static_cast<std::size_t>(bytes)};
}

std::string EscapeControls(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    if (const Character first = FirstCharacter(text); IsPrintable(first.code)) {
      shown += text.substr(0, first.bytes);
      text.remove_prefix(first.bytes);
    } else {
      absl::StrAppendFormat(&shown, "\\x%02x", static_cast<unsigned char>(text.front()));
      text.remove_prefix(1);
    }
  }
  return shown;
}

std::string Abbreviated(std::string_view text, std::size_t max_bytes) {
  if (text.size() <= max_bytes) return std::string(text);
  std::size_t end = max_bytes;
  while (end > 0 && IsContinuation(text[end])) --end;
  return std::string(text.substr(0, end)) + "...";
}

std::size_t CountCharacters(std::string_view text) {
  return text.size() - static_cast<std::size_t>(std::ranges::count_if(text, IsContinuation));
}

std::string Counted(std::uint64_t count, std::string_view noun) {
  const std::string_view plural = noun.ends_with('s') ? "es" : "s";
  return absl::StrCat(count, " ", noun, count == 1 ? "" : plural);
}

}  // namespace tensortap
