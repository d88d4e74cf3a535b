#include "daemon/calls/filter_hints.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/spelling.h"

namespace tensortap {
namespace {

constexpr std::size_t kNamesPerHint = 3;
constexpr std::size_t kMaxComparedBytes = 200;
constexpr std::size_t kMaxComparisonsPerEntry = 20'000'000;  // Pairs of characters.

}  // namespace

NearestNames::NearestNames(std::string_view entry, bool whole)
    : entry_(entry.substr(0, kMaxComparedBytes)), whole_(whole) {}

bool NearestNames::Consider(std::string name) {
  comparisons_ += name.size() * (entry_.size() + 1);
  const std::size_t distance = EditDistance(entry_, name, whole_);
  const std::pair candidate(distance, std::move(name));
  best_.insert(std::ranges::upper_bound(best_, candidate), candidate);
  if (best_.size() > kNamesPerHint) best_.pop_back();
  return comparisons_ < kMaxComparisonsPerEntry;
}

std::vector<std::string> NearestNames::names() const {
  const auto names = std::views::values(best_);
  return {names.begin(), names.end()};
}

void AnnounceUnmatched(const std::vector<UnmatchedFilter>& unmatched, std::string_view thing,
                       std::string_view if_none, Notices& notices) {
  for (std::size_t i = 0; i < std::min(unmatched.size(), kMaxEntriesWithHints); ++i) {
    const UnmatchedFilter& filter = unmatched[i];
    notices.Say(absl::StrCat(
        "The `", filter.key, "` entry \"", filter.entry.substr(0, kMaxComparedBytes),
        "\" matched no ", filter.key == "tensor_list" ? "kept record" : thing,
        " in the first recorded step. ",
        filter.nearest.empty()
            ? std::string(if_none)
            : absl::StrCat("The nearest names are ", absl::StrJoin(filter.nearest, ", "), ".")));
  }
  if (unmatched.size() > kMaxEntriesWithHints) {
    notices.Say(absl::StrCat(unmatched.size() - kMaxEntriesWithHints,
                             " more filter entries matched nothing; manifest.json lists them."));
  }
}

}  // namespace tensortap
