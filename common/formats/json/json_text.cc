#include "common/formats/json/json_text.h"

#include <algorithm>
#include <cstdint>

#include "absl/strings/str_format.h"
#include "common/base/user_text.h"

namespace tensortap {
namespace {

struct CodePoint {
  std::uint32_t value;
  std::size_t bytes;
};

bool IsSurrogate(std::uint32_t value) { return value >= 0xd800 && value <= 0xdfff; }

// A stray byte 0xNN decodes as the surrogate U+DCNN, as under Python's "surrogateescape".
CodePoint DecodeFirst(std::string_view text) {
  if (const Character first = FirstCharacter(text); first.code >= 0) {
    return {.value = static_cast<std::uint32_t>(first.code), .bytes = first.bytes};
  }
  // The hooks encode a Python string's lone surrogates as three bytes, which utf8proc refuses. With
  // 0xEC as their first byte, the same bytes are the valid character 0x1000 below the surrogate.
  if (text.starts_with('\xed')) {
    const Character lower = FirstCharacter("\xec" + std::string(text.substr(1, 2)));
    if (lower.code >= 0) return {.value = lower.code + 0x1000U, .bytes = lower.bytes};
  }
  return {.value = 0xdc00U + static_cast<std::uint8_t>(text.front()), .bytes = 1};
}

void AppendEscape(std::uint32_t value, std::string& out) {
  if (value == '"' || value == '\\') {
    out += '\\';
    out += static_cast<char>(value);
  } else if (value == '\n') {
    out += "\\n";
  } else if (value < 0x10000) {
    absl::StrAppendFormat(&out, "\\u%04x", value);
  } else {
    absl::StrAppendFormat(&out, "\\u%04x\\u%04x", 0xd800 + ((value - 0x10000) >> 10),
                          0xdc00 + (value & 0x3ff));
  }
}

}  // namespace

void AppendEscaped(std::string_view text, std::string& out) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  while (true) {
    const std::size_t plain = std::ranges::find_if_not(text, is_plain) - text.begin();
    out += text.substr(0, plain);
    if (plain == text.size()) return;
    const CodePoint point = DecodeFirst(text.substr(plain));
    AppendEscape(point.value, out);
    text.remove_prefix(plain + point.bytes);
  }
}

void AppendQuoted(std::string_view text, std::string& out) {
  out += '"';
  AppendEscaped(text, out);
  out += '"';
}

std::string Quoted(std::string_view text) {
  std::string out;
  AppendQuoted(text, out);
  return out;
}

void AppendReal(double value, std::string& out) {
  char digits[kMaxNumberBytes];
  out.append(digits, PutReal(value, digits) - digits);
}

std::string SingleLine(std::string_view text, char replacement) {
  std::string out;
  while (!text.empty()) {
    const CodePoint point = DecodeFirst(text);
    if (point.value < ' ' || point.value == 0x7f || IsSurrogate(point.value)) {
      out += replacement;
    } else {
      out += text.substr(0, point.bytes);
    }
    text.remove_prefix(point.bytes);
  }
  return out;
}

}  // namespace tensortap
