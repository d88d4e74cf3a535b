#include "tools/analysis/align/sequences.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_map.h"

namespace tensortap::analysis {
namespace {

using Tokens = std::span<const Token>;
using Pairs = std::vector<std::pair<std::size_t, std::size_t>>;

// After a difference, the sequences count as aligned again once this many kinds in a row agree.
constexpr std::size_t kRun = 8;
constexpr std::size_t kLookahead = 32;
constexpr std::size_t kMaxSide = 1024;

// Structure outweighs numbers, since a faulty call's numbers are the ones that differ.
int Score(const Token& a, const Token& b) {
  if (a.kind != b.kind) return 0;
  const bool is_near = std::abs(a.size - b.size) <= 0.02F * std::abs(a.size);
  // Without stacks, equal results are the best sign that it is the same place.
  const bool is_same_place = a.site != 0 && b.site != 0
                                 ? a.site == b.site
                                 : std::abs(a.size - b.size) <= 1e-5F * std::abs(a.size);
  if (!is_same_place && a.shapes != b.shapes && !is_near) return 0;
  return 4 + (is_same_place ? 6 : 0) + (a.shapes == b.shapes ? 4 : 0) +
         (a.gradients == b.gradients ? 3 : 0) + (a.arguments == b.arguments ? 1 : 0) +
         (is_near ? 1 : 0);
}

void AlignExactly(Tokens left, Tokens right, std::pair<std::size_t, std::size_t> origin,
                  Pairs& pairs) {
  const std::size_t width = right.size() + 1;
  // Holds the best score of the rest of both sequences, from each pair of positions.
  std::vector<int> best((left.size() + 1) * width);
  for (std::size_t i = left.size(); i-- > 0;) {
    for (std::size_t j = right.size(); j-- > 0;) {
      const std::size_t at = i * width + j;
      best[at] = std::max(
          {best[at + 1], best[at + width], best[at + width + 1] + Score(left[i], right[j])});
    }
  }
  for (std::size_t i = 0, j = 0; i < left.size() && j < right.size();) {
    const std::size_t at = i * width + j;
    if (const int score = Score(left[i], right[j]);
        score > 0 && best[at] == best[at + width + 1] + score) {
      pairs.emplace_back(origin.first + i++, origin.second + j++);
    } else {
      ++(best[at] == best[at + width] ? i : j);
    }
  }
}

// Splits long stretches in halves, because exact alignment takes quadratic time.
void AlignStretch(Tokens left, Tokens right, std::pair<std::size_t, std::size_t> origin,
                  Pairs& pairs) {
  const bool is_small = std::min(left.size(), right.size()) <= kMaxSide / 8 ||
                        std::max(left.size(), right.size()) <= kMaxSide;
  if (is_small) return AlignExactly(left, right, origin, pairs);
  const std::size_t i = left.size() / 2;
  const std::size_t j = right.size() / 2;
  AlignStretch(left.first(i), right.first(j), origin, pairs);
  AlignStretch(left.subspan(i), right.subspan(j), {origin.first + i, origin.second + j}, pairs);
}

// Returns each sequence's length up to the middle of the nearest run of kinds that both have.
// Returns the whole lengths if there is no such run.
std::pair<std::size_t, std::size_t> NextCommonRun(Tokens left, Tokens right) {
  absl::flat_hash_map<std::uint64_t, std::size_t> seen[2];
  const Tokens sides[] = {left, right};
  for (std::size_t at = 0; at + kRun <= std::max(left.size(), right.size()); ++at) {
    for (const int side : {0, 1}) {
      if (at + kRun > sides[side].size()) continue;
      std::uint64_t run = 0;
      for (const Token& token : sides[side].subspan(at, kRun))
        run = run * 0x9e3779b97f4a7c15 + token.kind;
      if (const auto found = seen[1 - side].find(run); found != seen[1 - side].end()) {
        const std::pair lengths(at + kRun / 2, found->second + kRun / 2);
        return side == 0 ? lengths : std::pair(lengths.second, lengths.first);
      }
      seen[side].emplace(run, at);
    }
  }
  return {left.size(), right.size()};
}

}  // namespace

Pairs AlignSequences(Tokens left, Tokens right) {
  Pairs pairs;
  for (std::size_t i = 0, j = 0; i < left.size() && j < right.size();) {
    if (left[i].Repeats(right[j]) && left[i].arguments == right[j].arguments) {
      pairs.emplace_back(i++, j++);
      continue;
    }
    // A common run may be a coincidence, so the calls after it also take part in the alignment.
    const auto [lefts, rights] = NextCommonRun(left.subspan(i), right.subspan(j));
    const std::size_t before = pairs.size();
    AlignStretch(left.subspan(i, std::min(lefts + kLookahead, left.size() - i)),
                 right.subspan(j, std::min(rights + kLookahead, right.size() - j)), {i, j}, pairs);
    i += lefts;
    j += rights;
    while (pairs.size() > before + 1 && (pairs.back().first >= i || pairs.back().second >= j))
      pairs.pop_back();
    if (pairs.size() == before) continue;
    const bool is_last = i == left.size() && j == right.size();
    if (is_last) break;
    i = pairs.back().first + 1;
    j = pairs.back().second + 1;
  }
  return pairs;
}

}  // namespace tensortap::analysis
