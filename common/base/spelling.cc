#include "common/base/spelling.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxWordBytes = 40;

// Insertions, deletions, changes and swaps of neighbours.
std::size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<std::vector<std::size_t>> cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) cost[i][0] = i;
  for (std::size_t j = 0; j <= b.size(); ++j) cost[0][j] = j;
  for (std::size_t i = 1; i <= a.size(); ++i) {
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t change = a[i - 1] == b[j - 1] ? 0 : 1;
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + change});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

}  // namespace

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
