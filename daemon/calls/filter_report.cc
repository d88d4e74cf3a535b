#include "daemon/calls/filter_report.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "daemon/calls/filter_hints.h"

namespace tensortap {
namespace {

// Returns the call number that an entry seems to ask for.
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
  const std::uint64_t wanted_index = LastNumber(entry);
  const Direction direction =
      absl::StrContains(entry, "backward") ? Direction::kBackward : Direction::kForward;

  NearestNames nearest(entry, is_full_name);
  for (std::uint32_t id = 1; id < call_counts_.size(); ++id) {
    if (call_counts_[id] == 0) continue;
    const auto index = static_cast<std::uint32_t>(std::min(wanted_index, call_counts_[id] - 1));
    std::string name;
    names_.AppendCallName({.name = id, .index = index}, direction, name);
    if (!nearest.Consider(std::move(name))) break;
  }
  return nearest_[entry] = nearest.names();
}

std::vector<UnmatchedFilter> FilterReport::Unmatched() {
  // The search is too slow to repeat at every step.
  if (std::exchange(nearest_is_stale_, false) && !announced_) nearest_.clear();
  std::vector<UnmatchedFilter> unmatched;
  std::size_t position = 0;
  const auto add = [&](std::string_view key, const std::vector<CallFilter::Pattern>& patterns) {
    for (const CallFilter::Pattern& pattern : patterns) {
      if (MatchedEarlier(position++) || pattern.matched) continue;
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
  AnnounceUnmatched(unmatched, "call", "That step had no calls.", notices);
  if (scope_ended_first_ && filter_.scope().front().matched) {
    notices.Say(absl::StrCat("The last call of `scope`, ", filter_.scope().back().text,
                             ", ended before its first, ", filter_.scope().front().text,
                             ", began, so the scope never closed. Swap the two."));
  }
}

void FilterReport::Save(saved::FilterReport& report) const {
  for (const auto* patterns : {&filter_.scope(), &filter_.list(), &filter_.tensor_list()}) {
    for (const CallFilter::Pattern& pattern : *patterns) {
      report.add_matched(pattern.matched || MatchedEarlier(report.matched_size()));
    }
  }
  for (const auto& [entry, nearest] : nearest_) {
    saved::FilterReport::Hint& hint = *report.add_hints();
    hint.set_entry(entry);
    hint.mutable_nearest()->Assign(nearest.begin(), nearest.end());
  }
  report.set_announced(announced_);
}

void FilterReport::Restore(const saved::FilterReport& report) {
  matched_earlier_.assign(report.matched().begin(), report.matched().end());
  for (const saved::FilterReport::Hint& hint : report.hints()) {
    nearest_[hint.entry()].assign(hint.nearest().begin(), hint.nearest().end());
  }
  announced_ = report.announced();
}

}  // namespace tensortap
