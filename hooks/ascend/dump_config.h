// Describes what the runtime is asked to dump, and writes that as an acl.json.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "hooks/ascend/session_calls.h"

namespace tensortap::ascend {

// No model ever reaches this iteration.
inline constexpr std::string_view kNoIteration = "2147483647";

struct DumpConfig {
  // `graph_kernels` are the names in the graph that is about to run, if they are known.
  static DumpConfig Of(const SessionCalls& calls, std::span<const char* const> graph_kernels);

  [[nodiscard]] std::string ToJson(std::string_view dump_path) const;
  friend bool operator==(const DumpConfig&, const DumpConfig&) = default;

  bool checks_overflow = false;
  int data_mode = TT_MODE_INPUT | TT_MODE_OUTPUT;
  int statistics = 0;  // These are TT_STATISTIC_* bits, or 0 to dump whole tensors.
  // The runtime applies these two filters only to a model's kernels. Unset `layers` and empty
  // `iterations` select everything.
  std::optional<std::vector<std::string>> layers;
  std::string iterations;
};

// Returns the selected steps as a model's iterations, where iteration 0 is `first_step`.
std::string SelectedIterations(const SessionCalls& calls, std::int64_t first_step);

}  // namespace tensortap::ascend
