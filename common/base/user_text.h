// Prepares text from users for messages and terminals, whatever bytes it holds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace tensortap {

struct Character {
  std::int32_t code;  // It is negative for a stray byte, which is part of no UTF-8 character.
  std::size_t bytes;
};

// Decodes the first character of `text`, which must not be empty.
Character FirstCharacter(std::string_view text);

// Returns one line of valid UTF-8 that is safe to print on a terminal. Control characters,
// direction overrides and stray bytes become `\xNN`.
std::string EscapeControls(std::string_view text);

// Cuts `text` between two characters to at most `max_bytes`, and adds "..." if anything was cut.
std::string Abbreviated(std::string_view text, std::size_t max_bytes);

// Counts the characters of valid UTF-8.
std::size_t CountCharacters(std::string_view text);

// Returns the count with the right form of the noun, as in "1 rank" and "2 ranks".
std::string Counted(std::uint64_t count, std::string_view noun);

}  // namespace tensortap
