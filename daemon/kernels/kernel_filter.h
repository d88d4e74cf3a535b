// Decides which kernels `list` and `tensor_list` select, and finds the entries that have selected
// none.
//
// Threading: one caller at a time.
#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "common/config/kernel_list.h"
#include "common/formats/manifest/manifest.h"
#include "daemon/output/notices.h"
#include "proto/config.pb.h"

namespace tensortap {

class KernelFilter {
 public:
  // The config must have passed CompileGate.
  explicit KernelFilter(const v1::Config& config);

  // Judges by the file's name alone, so that an unwanted file is never stored. Call it for every
  // file.
  bool MayKeep(const KernelName& kernel);
  // Gives the final answer, once the file has been read and the kernel's true name is known.
  bool Keeps(const KernelName& kernel);
  // Returns whether `tensor_list` asks for the kernel's tensors under the task statistics.
  bool SavesTensors(const KernelName& kernel);

  std::vector<UnmatchedFilter> Unmatched();
  // Warns the user of the unmatched entries. Later calls do nothing.
  void Announce(Notices& notices);

 private:
  struct Entry {
    KernelPattern pattern;
    bool matched = false;
    std::vector<std::string> nearest = {};
  };

  static bool MatchesAny(const KernelName& kernel, std::vector<Entry>& entries);
  [[nodiscard]] std::vector<std::string> Nearest(std::string_view entry) const;

  std::vector<Entry> list_;
  std::vector<Entry> tensor_list_;
  // Under overflow_check only kernels that overflow are seen, so no match is good news.
  bool reports_unmatched_;
  std::set<std::string> seen_;
  std::size_t seen_bytes_ = 0;
  bool nearest_is_stale_ = false;
  bool announced_ = false;
};

}  // namespace tensortap
