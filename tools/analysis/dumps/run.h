// Finds the dumps that a path stands for: a run, a step, a rank's folder or one file.
#ifndef TENSORTAP_TOOLS_ANALYSIS_DUMPS_RUN_H_
#define TENSORTAP_TOOLS_ANALYSIS_DUMPS_RUN_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace tensortap::analysis {

struct Source {
  std::string file;  // dump.json, debug.json or statistic.csv. It may be missing.
  std::int64_t step = 0;
  std::int64_t rank = 0;
  std::string stack_file = {};  // By default, the stack.json beside it.
};

struct Selection {
  std::optional<std::int64_t> step;
  std::optional<std::int64_t> rank;
};

struct Run {
  // InvalidArgument: there is no dump, or none that is selected.
  static absl::StatusOr<Run> Find(const std::string& path, const Selection& selection = {});

  [[nodiscard]] std::vector<std::int64_t> Steps() const;
  [[nodiscard]] std::vector<Source> RanksOf(std::int64_t step) const;
  // Of all the files that reading it takes.
  [[nodiscard]] std::uint64_t Bytes() const;

  std::string path;
  std::vector<Source> sources;  // By step, then rank.
  // The user chose one by its path, and so may mean it to be compared with one of another number.
  bool names_step = false;
  bool names_rank = false;
  Selection selection = {};
};

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_DUMPS_RUN_H_
