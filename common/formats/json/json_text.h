// Writes JSON text for Python's json module to read, quickly enough to run for every record. The
// output is always ASCII on one line.
#pragma once

#include <charconv>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string>
#include <string_view>

#include "common/formats/json/real_text.h"

namespace tensortap {

// AppendEscaped writes a string without its quotes, and the other two write it with them. A byte
// that is not UTF-8 becomes a lone surrogate, as under Python's "surrogateescape".
void AppendEscaped(std::string_view text, std::string& out);
void AppendQuoted(std::string_view text, std::string& out);
std::string Quoted(std::string_view text);

// The Put functions write at `at`, where there must be room, and return the end of what they wrote.
// They are for the statistics of tensors, where a std::string's checks cost more than the digits.
inline char* Put(std::string_view text, char* at) {
  std::memcpy(at, text.data(), text.size());
  return at + text.size();
}

char* PutInteger(std::integral auto value, char* at) {
  if (static_cast<std::uint64_t>(value) >= 10)
    return std::to_chars(at, at + std::numeric_limits<std::uint64_t>::digits10 + 1, value).ptr;
  *at = static_cast<char>('0' + value);
  return at + 1;
}

void AppendReal(double value, std::string& out);

void AppendInteger(std::integral auto value, std::string& out) {
  char digits[kMaxNumberBytes];
  out.append(digits, PutInteger(value, digits) - digits);
}

// Ends an array or object whose members were each followed by a comma.
inline void CloseWith(char bracket, std::string& out) {
  if (out.back() == ',') {
    out.back() = bracket;
  } else {
    out += bracket;
  }
}

// Returns valid UTF-8 on one line, in which control characters and stray bytes are replaced.
std::string SingleLine(std::string_view text, char replacement = '?');

}  // namespace tensortap
