// Finds the dumps that a path stands for: a run, a step, a rank's folder or one file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace tensortap::analysis {

struct Source {
  // The path of a dump.json, debug.json or statistic.csv, which may not exist.
  std::string file;
  std::int64_t step = 0;
  std::int64_t rank = 0;
  std::string stack_file = {};  // If this is empty, the stack.json beside `file` is read.
};

struct Selection {
  std::optional<std::int64_t> step;
  std::optional<std::int64_t> rank;
};

struct Run {
  // Returns InvalidArgument if `path` has no dump, or none that is selected.
  static absl::StatusOr<Run> Find(const std::string& path, const Selection& selection = {});

  [[nodiscard]] std::vector<std::int64_t> Steps() const;
  [[nodiscard]] std::vector<Source> RanksOf(std::int64_t step) const;
  // Returns the total size of the files that reading the run opens.
  [[nodiscard]] std::uint64_t Bytes() const;

  std::string path;
  std::vector<Source> sources;  // They are sorted by step and then by rank.
  // These are true if the path itself picks one step or rank, which may then be compared with one
  // that has a different number.
  bool names_step = false;
  bool names_rank = false;
  Selection selection = {};
};

}  // namespace tensortap::analysis
