// Finds the first NaN or Inf of a run, in the order in which its ranks could have caused it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/formats/dump/reader/json_members.h"
#include "tools/analysis/dumps/run.h"
#include "tools/analysis/nan/origins.h"

namespace tensortap::analysis {

struct NanSearch {
  // Returns nullopt, meaning no verdict, if none was found but something could not be searched.
  [[nodiscard]] std::optional<bool> found() const {
    return first || gaps.empty() ? std::optional(first.has_value()) : std::nullopt;
  }

  std::optional<NanOrigin> first;
  // The folder that has `first`, such as "earlier_runs/1". It is empty for the dump path itself.
  std::string folder;
  std::vector<Place> later;  // The first call with a NaN or Inf on each of the other ranks.
  std::uint64_t dumps = 0;
  std::uint64_t records = 0;
  std::uint64_t masks = 0;
  std::vector<std::string> gaps;
  // True if the only gap is the optimizer's update in the last step.
  bool lacks_only_last_update = false;
  std::vector<std::string> notes;
};

absl::StatusOr<NanSearch> SearchForNan(const Run& run, const OnBytes& on_bytes);

}  // namespace tensortap::analysis
