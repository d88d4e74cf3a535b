// Shows text that users wrote, whatever bytes it holds.
#ifndef TENSORTAP_COMMON_BASE_USER_TEXT_H_
#define TENSORTAP_COMMON_BASE_USER_TEXT_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace tensortap {

// One line of valid UTF-8 that can't steer a terminal: control characters, direction overrides and
// stray bytes become `\xNN`.
std::string EscapeControls(std::string_view text);

// At most `max_bytes` of `text`, cut between characters, and then "..." if anything was cut.
std::string Abbreviated(std::string_view text, std::size_t max_bytes);

// The number of characters in valid UTF-8.
std::size_t CountCharacters(std::string_view text);

// "1 rank", "2 ranks".
std::string Counted(std::uint64_t count, std::string_view noun);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_BASE_USER_TEXT_H_
