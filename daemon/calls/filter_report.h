// Finds the entries of `scope`, `list` and `tensor_list` that have matched nothing, and the
// recorded names that come nearest to them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/formats/manifest/manifest.h"
#include "daemon/checkpoint/checkpoint.pb.h"
#include "daemon/output/notices.h"
#include "proto/abi/call_filter.h"
#include "proto/abi/name_table.h"
#include "proto/abi/records.h"

namespace tensortap {

class FilterReport {
 public:
  // Both arguments must outlive the report.
  FilterReport(const CallFilter& filter, const NameTable& names) : filter_(filter), names_(names) {}

  // Call it after the filter has seen the call's Enter, and again after its Exit.
  void Observe(CallId call);

  [[nodiscard]] bool has_seen_calls() const { return !call_counts_.empty(); }

  std::vector<UnmatchedFilter> Unmatched();

  // Warns the user of the unmatched entries. Later calls do nothing.
  void Announce(Notices& notices);

  void Save(saved::FilterReport& report) const;
  void Restore(const saved::FilterReport& report);

 private:
  [[nodiscard]] bool MatchedEarlier(std::size_t position) const {
    return position < matched_earlier_.size() && matched_earlier_[position];
  }
  const std::vector<std::string>& Nearest(const std::string& entry, bool is_full_name);

  const CallFilter& filter_;
  const NameTable& names_;
  // For each name's id, this has the highest call index so far, plus 1.
  std::vector<std::uint64_t> call_counts_;
  absl::flat_hash_map<std::string, std::vector<std::string>> nearest_;
  std::vector<bool> matched_earlier_;  // These matched under a daemon that has since died.
  bool nearest_is_stale_ = false;
  bool scope_ended_first_ = false;
  bool announced_ = false;
};

}  // namespace tensortap
