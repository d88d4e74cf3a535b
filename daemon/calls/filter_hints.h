// Suggests names to a user whose filter has matched nothing.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/formats/manifest/manifest.h"
#include "daemon/output/notices.h"

namespace tensortap {

inline constexpr std::size_t kMaxEntriesWithHints = 10;

// Finds the few names that are nearest to a filter's entry by edit distance. Unless `whole` is set,
// the entry may match any part of a name.
class NearestNames {
 public:
  NearestNames(std::string_view entry, bool whole);

  // Returns false once the search has taken long enough.
  bool Consider(std::string name);

  [[nodiscard]] std::vector<std::string> names() const;

 private:
  std::string entry_;
  bool whole_;
  std::size_t comparisons_ = 0;
  std::vector<std::pair<std::size_t, std::string>> best_;
};

// Warns of each unmatched entry. `thing` is what a filter matches, such as "call". `if_none` is the
// sentence to add if the step had no such thing.
void AnnounceUnmatched(const std::vector<UnmatchedFilter>& unmatched, std::string_view thing,
                       std::string_view if_none, Notices& notices);

}  // namespace tensortap
