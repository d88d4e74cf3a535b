// Parses --max-bytes, --keep-steps and --min-free for `tensortap run`, the link and the daemon.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"

namespace tensortap {

inline constexpr char kMaxBytesVariable[] = "TENSORTAP_MAX_BYTES";
inline constexpr char kKeepStepsVariable[] = "TENSORTAP_KEEP_STEPS";
inline constexpr char kMinFreeVariable[] = "TENSORTAP_MIN_FREE";
inline constexpr std::uint32_t kMaxKeptSteps = 1000;

// Limits on what one process leaves on disk. Zero means that there is no limit.
struct OutputLimits {
  // An empty text means the default. An error's message names the flag and its variable.
  static absl::StatusOr<OutputLimits> Parse(std::string_view max_bytes, std::string_view keep_steps,
                                            std::string_view min_free = {});

  // Returns the stricter value of each limit.
  [[nodiscard]] OutputLimits Within(const OutputLimits& other) const;

  std::uint64_t max_bytes = 0;
  std::uint32_t keep_steps = 0;
  // This much space is left free on the dump's file system. If it is unset, the default applies.
  std::optional<std::uint64_t> min_free_bytes = {};
};

}  // namespace tensortap
