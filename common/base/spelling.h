// Matches a word that a user typed against the words that we know.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace tensortap {

using Words = std::span<const std::string_view>;

// Counts the insertions, deletions, changes and swaps of neighbouring letters that turn `typed`
// into `name`, or into the nearest part of `name` if `whole` is false. Letter case is ignored.
std::size_t EditDistance(std::string_view typed, std::string_view name, bool whole = true);

// Drops letter case, spaces, hyphens and underscores, so that "Dump Path" matches "dump_path".
std::string FoldWord(std::string_view word);

// Returns the index of the known word that equals `word` after FoldWord.
std::optional<std::size_t> FindWord(std::string_view word, Words known);

// Returns the known word that `word` is most likely a misspelling of, if any is close.
std::optional<std::string_view> NearestWord(std::string_view word, Words known);

}  // namespace tensortap
