// Appends JSON as Python's json module reads it. The output is always ASCII on one line.
#ifndef TENSORTAP_DAEMON_SINKS_JSON_TEXT_H_
#define TENSORTAP_DAEMON_SINKS_JSON_TEXT_H_

#include <charconv>
#include <concepts>
#include <cstddef>
#include <string>
#include <string_view>

namespace tensortap {

// The text between the quotes of a string. A byte that is no part of a UTF-8 sequence becomes a
// lone surrogate, as under Python's "surrogateescape".
void AppendEscaped(std::string_view text, std::string& out);
void AppendQuoted(std::string_view text, std::string& out);
std::string Quoted(std::string_view text);

// The shortest text that reads back as the same float; NaN and Infinity are bare words.
void AppendReal(double value, std::string& out);

void AppendInteger(std::integral auto value, std::string& out) {
  char digits[24];
  out.append(digits, std::to_chars(digits, digits + sizeof digits, value).ptr - digits);
}

// Ends an array or object whose members were each followed by a comma.
inline void CloseWith(char bracket, std::string& out) {
  if (out.back() == ',') out.pop_back();
  out += bracket;
}

// Valid UTF-8 on one line: control characters and stray bytes become `replacement`.
std::string SingleLine(std::string_view text, char replacement = '?');

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_SINKS_JSON_TEXT_H_
