#include "tools/analysis/dumps/number_ranges.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/str_cat.h"

namespace tensortap::analysis {
namespace {

constexpr int kMaxNamedRanges = 10;

}  // namespace

void NumberRanges::Add(std::int64_t first, std::int64_t last) {
  if (last < first) return;
  auto next = ranges_.upper_bound(first);
  if (next != ranges_.begin() && std::prev(next)->second >= first - 1) --next;
  while (next != ranges_.end() && next->first - 1 <= last) {
    first = std::min(first, next->first);
    last = std::max(last, next->second);
    next = ranges_.erase(next);
  }
  ranges_[first] = last;
}

void NumberRanges::Remove(std::int64_t number) {
  if (!Contains(number)) return;
  const auto range = ranges_.extract(std::prev(ranges_.upper_bound(number)));
  if (range.key() < number) ranges_[range.key()] = number - 1;
  if (number < range.mapped()) ranges_[number + 1] = range.mapped();
}

bool NumberRanges::Contains(std::int64_t number) const {
  const auto next = ranges_.upper_bound(number);
  return next != ranges_.begin() && std::prev(next)->second >= number;
}

std::string NumberRanges::Name(std::string_view noun) const {
  const bool is_one = ranges_.size() == 1 && ranges_.begin()->first == ranges_.begin()->second;
  std::string text = absl::StrCat(noun, is_one ? "" : "s");
  int named = 0;
  for (const auto& [first, last] : ranges_) {
    absl::StrAppend(&text, named == 0 ? " " : ", ");
    if (++named > kMaxNamedRanges) return text + "...";
    absl::StrAppend(&text, first, first == last ? "" : absl::StrCat("-", last));
  }
  return text;
}

}  // namespace tensortap::analysis
