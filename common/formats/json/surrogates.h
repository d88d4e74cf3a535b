// Python, and json_text.h after it, writes a byte 0xNN that is not UTF-8 as the escape \udcNN. Such
// lone surrogates occur in stored dumps and manifests, and RapidJSON has no option to accept them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/numbers.h"

namespace tensortap {

// What to make of \udcNN. Any other lone surrogate always becomes U+FFFD.
enum class StrayBytes : std::uint8_t { kRestore, kReplace };

// Appends `json` to `out` with its lone surrogates rewritten, and returns how many bytes it used.
// If `more_follows`, it stops before an escape that may continue in the next piece of the text.
inline std::size_t AppendWithoutLoneSurrogates(std::string_view json, StrayBytes stray_bytes,
                                               bool more_follows, std::string& out) {
  constexpr std::size_t kEscapeBytes = 6;
  const auto unit_at = [json](std::size_t at) {
    unsigned unit = 0;
    const bool is_escape = at + kEscapeBytes <= json.size() && json.compare(at, 2, "\\u") == 0;
    return is_escape && absl::SimpleHexAtoi(json.substr(at + 2, 4), &unit) ? unit : 0;
  };
  std::size_t used = 0;
  std::size_t at = json.find('\\');
  while (at < json.size() && (!more_follows || at + (2 * kEscapeBytes) <= json.size())) {
    const unsigned unit = unit_at(at);
    if (unit >> 10 == 0xd800 >> 10 && unit_at(at + kEscapeBytes) >> 10 == 0xdc00 >> 10) {
      at += kEscapeBytes;
    } else if (unit >= 0xd800 && unit <= 0xdfff) {
      const bool restores = stray_bytes == StrayBytes::kRestore && unit >= 0xdc80 && unit <= 0xdcff;
      out += json.substr(used, at - used);
      out += restores ? std::string(1, static_cast<char>(unit)) : "\\ufffd";
      used = at + kEscapeBytes;
    }
    at = json.find('\\', at + 2);
  }
  const std::size_t end = at < json.size() ? at : json.size();
  out += json.substr(used, end - used);
  return end;
}

}  // namespace tensortap
