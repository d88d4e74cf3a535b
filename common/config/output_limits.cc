#include "common/config/output_limits.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/sizes.h"

namespace tensortap {
namespace {

template <typename Number>
Number Tighter(Number one, Number other) {
  return one == 0 || other == 0 ? std::max(one, other) : std::min(one, other);
}

}  // namespace

absl::StatusOr<OutputLimits> OutputLimits::Parse(std::string_view max_bytes,
                                                 std::string_view keep_steps,
                                                 std::string_view min_free) {
  OutputLimits limits;
  if (max_bytes = absl::StripAsciiWhitespace(max_bytes); !max_bytes.empty()) {
    limits.max_bytes = ParseSize(max_bytes).value_or(0);
    if (limits.max_bytes == 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("--max-bytes, or ", kMaxBytesVariable, ", is \"", max_bytes,
                       "\". Give a size above 0, such as 500M or 2.5G."));
    }
  }
  if (keep_steps = absl::StripAsciiWhitespace(keep_steps); !keep_steps.empty()) {
    if (!absl::SimpleAtoi(keep_steps, &limits.keep_steps) || limits.keep_steps == 0 ||
        limits.keep_steps > kMaxKeptSteps) {
      return absl::InvalidArgumentError(
          absl::StrCat("--keep-steps, or ", kKeepStepsVariable, ", is \"", keep_steps,
                       "\". Give a number from 1 to ", kMaxKeptSteps, "."));
    }
  }
  if (min_free = absl::StripAsciiWhitespace(min_free); !min_free.empty()) {
    limits.min_free_bytes = min_free == "0" ? 0 : ParseSize(min_free);
    if (!limits.min_free_bytes) {
      return absl::InvalidArgumentError(
          absl::StrCat("--min-free, or ", kMinFreeVariable, ", is \"", min_free,
                       "\". Give a size, such as 500M or 2.5G, or 0 to keep no space free."));
    }
  }
  return limits;
}

OutputLimits OutputLimits::Within(const OutputLimits& other) const {
  return {.max_bytes = Tighter(max_bytes, other.max_bytes),
          .keep_steps = std::min(Tighter(keep_steps, other.keep_steps), kMaxKeptSteps),
          .min_free_bytes = std::max(min_free_bytes, other.min_free_bytes)};
}

}  // namespace tensortap
