// Helps a user whose filter has matched nothing.
#ifndef TENSORTAP_DAEMON_CALLS_FILTER_HINTS_H_
#define TENSORTAP_DAEMON_CALLS_FILTER_HINTS_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/formats/manifest/manifest.h"
#include "daemon/output/notices.h"

namespace tensortap {

inline constexpr std::size_t kMaxEntriesWithHints = 10;

// The few names that the fewest edits turn an entry into, or into a part of.
class NearestNames {
 public:
  NearestNames(std::string_view entry, bool whole);

  // False once the search has taken long enough.
  bool Consider(std::string name);

  [[nodiscard]] std::vector<std::string> names() const;

 private:
  std::string entry_;
  bool whole_;
  std::size_t comparisons_ = 0;
  std::vector<std::pair<std::size_t, std::string>> best_;
};

// `thing` is what a filter matches, and `if_none` the sentence for a step that had none.
void AnnounceUnmatched(const std::vector<UnmatchedFilter>& unmatched, std::string_view thing,
                       std::string_view if_none, Notices& notices);

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_CALLS_FILTER_HINTS_H_
