// Matches a word that a user typed against the words that we know.
#ifndef TENSORTAP_COMMON_BASE_SPELLING_H_
#define TENSORTAP_COMMON_BASE_SPELLING_H_

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace tensortap {

using Words = std::span<const std::string_view>;

// Without letter case, spaces, hyphens and underscores, so that "Dump Path" is "dump_path".
std::string FoldWord(std::string_view word);

// The index of the word that folds to the same.
std::optional<std::size_t> FindWord(std::string_view word, Words known);

// The known word of which this is most likely a misspelling, if any is close.
std::optional<std::string_view> NearestWord(std::string_view word, Words known);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_BASE_SPELLING_H_
