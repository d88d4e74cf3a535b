#include "common/base/spelling.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxWordBytes = 40;

}  // namespace

std::size_t EditDistance(std::string_view typed, std::string_view name, bool whole) {
  const std::string a = absl::AsciiStrToLower(typed);
  const std::string b = absl::AsciiStrToLower(name);
  // row[i] is the distance from the first i letters of `a` to the first j letters of `b`. The other
  // two rows hold the same for j - 1 and j - 2.
  std::vector<std::size_t> row(a.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<std::size_t> last = row;
  std::vector<std::size_t> before_last = row;
  std::size_t least = row.back();
  for (std::size_t j = 1; j <= b.size(); ++j) {
    before_last.swap(last);
    last.swap(row);
    row[0] = whole ? j : 0;
    for (std::size_t i = 1; i <= a.size(); ++i) {
      const std::size_t change = a[i - 1] == b[j - 1] ? 0 : 1;
      row[i] = std::min({last[i] + 1, row[i - 1] + 1, last[i - 1] + change});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[i] = std::min(row[i], before_last[i - 2] + 1);
      }
    }
    least = std::min(least, row.back());
  }
  return whole ? row.back() : least;
}

std::string FoldWord(std::string_view word) {
  std::string folded = absl::AsciiStrToLower(absl::StrReplaceAll(word, {{"\u00a0", ""}}));
  std::erase_if(folded, [](char c) {
    return c == '_' || c == '-' || absl::ascii_isspace(static_cast<unsigned char>(c));
  });
  return folded;
}

std::optional<std::size_t> FindWord(std::string_view word, Words known) {
  const std::string folded = FoldWord(word);
  for (std::size_t i = 0; i < known.size(); ++i) {
    if (FoldWord(known[i]) == folded) return i;
  }
  return std::nullopt;
}

std::optional<std::string_view> NearestWord(std::string_view word, Words known) {
  const std::string typed = FoldWord(word);
  if (typed.size() < 3 || typed.size() > kMaxWordBytes) return std::nullopt;
  std::optional<std::string_view> nearest;
  std::size_t least = std::numeric_limits<std::size_t>::max();
  for (const std::string_view candidate : known) {
    const std::string folded = FoldWord(candidate);
    const std::size_t distance = EditDistance(typed, folded);
    const bool close = distance <= (folded.size() + 1) / 3 || absl::StrContains(folded, typed) ||
                       absl::StrContains(typed, folded);
    if (close && distance < least) {
      least = distance;
      nearest = candidate;
    }
  }
  return nearest;
}

}  // namespace tensortap
