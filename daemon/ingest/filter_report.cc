#include "daemon/ingest/filter_report.h"

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxEntriesWithHints = 10;
constexpr std::size_t kNamesPerHint = 3;
constexpr std::size_t kMaxComparedBytes = 200;
constexpr std::size_t kMaxComparisonsPerEntry = 20'000'000;  // Pairs of characters.

// The fewest edits that turn `entry` into `name`, or into any part of it. Case doesn't count.
std::size_t EditDistance(std::string_view entry, std::string_view name, bool whole) {
  std::vector<std::size_t> costs(entry.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  std::size_t best = costs.back();
  for (const char letter : name) {
    std::size_t diagonal = std::exchange(costs[0], whole ? costs[0] + 1 : 0);
    for (std::size_t i = 1; i < costs.size(); ++i) {
      const bool same = absl::ascii_tolower(entry[i - 1]) == absl::ascii_tolower(letter);
      const std::size_t cost =
          std::min({diagonal + (same ? 0 : 1), costs[i] + 1, costs[i - 1] + 1});
      diagonal = std::exchange(costs[i], cost);
    }
    best = std::min(best, costs.back());
  }
  return whole ? costs.back() : best;
}

// The call number that an entry seems to ask for.
std::uint32_t LastNumber(std::string_view entry) {
  std::uint32_t last = 0;
  for (const std::string_view word : absl::StrSplit(entry, '.')) {
    if (std::uint32_t number = 0; absl::SimpleAtoi(word, &number)) last = number;
  }
  return last;
}

}  // namespace

void FilterReport::Observe(CallId call) {
  if (call.name >= call_counts_.size()) call_counts_.resize(call.name + 1);
  if (call.index >= call_counts_[call.name]) {
    call_counts_[call.name] = std::uint64_t{call.index} + 1;
    nearest_is_stale_ = true;
  }
  const std::vector<CallFilter::Pattern>& scope = filter_.scope();
  if (!scope.empty() && scope.back().matched && !scope.front().matched) scope_ended_first_ = true;
}

const std::vector<std::string>& FilterReport::Nearest(const std::string& entry, bool is_full_name) {
  if (const auto known = nearest_.find(entry); known != nearest_.end()) return known->second;
  const std::string_view compared = std::string_view(entry).substr(0, kMaxComparedBytes);
  const std::uint64_t wanted_index = LastNumber(compared);
  const Direction direction =
      absl::StrContains(compared, "backward") ? Direction::kBackward : Direction::kForward;

  std::vector<std::pair<std::size_t, std::string>> best;
  std::size_t comparisons = 0;
  for (std::uint32_t id = 1; id < call_counts_.size() && comparisons < kMaxComparisonsPerEntry;
       ++id) {
    if (call_counts_[id] == 0) continue;
    const auto index = static_cast<std::uint32_t>(std::min(wanted_index, call_counts_[id] - 1));
    std::string name;
    names_.AppendCallName({.name = id, .index = index}, direction, name);
    comparisons += name.size() * (compared.size() + 1);
    std::pair candidate(EditDistance(compared, name, is_full_name), std::move(name));
    best.insert(std::ranges::upper_bound(best, candidate), candidate);
    if (best.size() > kNamesPerHint) best.pop_back();
  }
  std::vector<std::string>& nearest = nearest_[entry];
  for (auto& [distance, name] : best) nearest.push_back(std::move(name));
  return nearest;
}

std::vector<UnmatchedFilter> FilterReport::Unmatched() {
  // The search is too slow to repeat at every step.
  if (std::exchange(nearest_is_stale_, false) && !announced_) nearest_.clear();
  std::vector<UnmatchedFilter> unmatched;
  const auto add = [&](std::string_view key, const std::vector<CallFilter::Pattern>& patterns) {
    for (const CallFilter::Pattern& pattern : patterns) {
      if (pattern.matched) continue;
      unmatched.push_back({.key = std::string(key), .entry = pattern.text, .nearest = {}});
      if (unmatched.size() <= kMaxEntriesWithHints) {
        unmatched.back().nearest = Nearest(pattern.text, key == "scope");
      }
    }
  };
  add("scope", filter_.scope());
  add("list", filter_.list());
  add("tensor_list", filter_.tensor_list());
  return unmatched;
}

void FilterReport::Announce(Notices& notices) {
  if (announced_) return;
  const std::vector<UnmatchedFilter> unmatched = Unmatched();
  announced_ = true;
  for (std::size_t i = 0; i < std::min(unmatched.size(), kMaxEntriesWithHints); ++i) {
    const UnmatchedFilter& filter = unmatched[i];
    notices.Say(absl::StrCat(
        "The `", filter.key, "` entry \"", filter.entry.substr(0, kMaxComparedBytes),
        "\" matched no ", filter.key == "tensor_list" ? "kept record" : "call",
        " in the first recorded step. ",
        filter.nearest.empty()
            ? "That step had no calls."
            : absl::StrCat("The nearest names are ", absl::StrJoin(filter.nearest, ", "), ".")));
  }
  if (unmatched.size() > kMaxEntriesWithHints) {
    notices.Say(absl::StrCat(unmatched.size() - kMaxEntriesWithHints,
                             " more filter entries matched nothing; manifest.json lists them."));
  }
  if (scope_ended_first_ && filter_.scope().front().matched) {
    notices.Say(absl::StrCat("The last call of `scope`, ", filter_.scope().back().text,
                             ", ended before its first, ", filter_.scope().front().text,
                             ", began, so the scope never closed. Swap the two."));
  }
}

}  // namespace tensortap
