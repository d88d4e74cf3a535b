#include "common/formats/json/json_text.h"

#include <algorithm>
#include <cstdint>

namespace tensortap {
namespace {

struct CodePoint {
  std::uint32_t value;
  std::size_t bytes;
};

bool IsSurrogate(std::uint32_t value) { return value >= 0xd800 && value <= 0xdfff; }

// Lets encoded surrogates through, since Python strings may hold them.
CodePoint DecodeFirst(std::string_view text) {
  const auto lead = static_cast<std::uint8_t>(text.front());
  if (lead < 0x80) return {.value = lead, .bytes = 1};
  const CodePoint stray{.value = 0xdc00U + lead, .bytes = 1};
  const std::size_t bytes = 2 + (lead >= 0xe0 ? 1 : 0) + (lead >= 0xf0 ? 1 : 0);
  if (lead < 0xc0 || lead > 0xf4 || text.size() < bytes) return stray;
  std::uint32_t value = lead & (0x7fU >> bytes);
  for (const char next : text.substr(1, bytes - 1)) {
    if ((next & 0xc0) != 0x80) return stray;
    value = (value << 6) | (next & 0x3f);
  }
  constexpr std::uint32_t kSmallest[] = {0x80, 0x800, 0x10000};
  if (value < kSmallest[bytes - 2] || value > 0x10ffff) return stray;
  return {.value = value, .bytes = bytes};
}

void AppendCodeUnit(std::uint32_t unit, std::string& out) {
  out += "\\u";
  for (int shift = 12; shift >= 0; shift -= 4) out += "0123456789abcdef"[(unit >> shift) & 15];
}

void AppendEscape(std::uint32_t value, std::string& out) {
  if (value == '"' || value == '\\') {
    out += '\\';
    out += static_cast<char>(value);
  } else if (value == '\n') {
    out += "\\n";
  } else if (value < 0x10000) {
    AppendCodeUnit(value, out);
  } else {
    AppendCodeUnit(0xd800 + ((value - 0x10000) >> 10), out);
    AppendCodeUnit(0xdc00 + (value & 0x3ff), out);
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
