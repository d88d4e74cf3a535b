// Describes the call at which two runs diverge, and the numbers that show it.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/analysis/constants/constants.h"
#include "tools/analysis/flow/place.h"
#include "tools/analysis/judge/suspicions.h"

namespace tensortap::analysis {

enum class Cause : std::uint8_t {
  kOutput,
  kArguments,
  kInput,
  kParameter,
  kMissing,
  kExtra,
  kReplaced,
  kNoGradient,
  kGradient,
  kUpdate,
  kSetting,
  kRecomputation
};

// Returns the cause as the JSON report spells it.
inline std::string_view NameOf(Cause cause) {
  constexpr std::array<std::string_view, 12> kNames = {
      "output",   "arguments",   "input",    "parameter", "missing", "extra",
      "replaced", "no_gradient", "gradient", "update",    "setting", "recomputation"};
  return kNames.at(static_cast<std::size_t>(cause));
}

struct Evidence {
  std::string call;
  std::string slot;
  std::string good;
  std::string bad;
  std::optional<double> error = {};
  double allowed = 0;
  std::string pattern = {};  // The result of PatternOf, which may be empty.
};

struct Finding {
  [[nodiscard]] bool is_borderline() const { return excess < kBorderline; }

  Cause cause = Cause::kOutput;
  Place place;  // The call is in the bad run, unless only the good run makes it.
  std::optional<Place> partner;
  std::string summary;
  std::string parameter;  // The weight that is concerned, if there is one.
  std::vector<Evidence> evidence;
  std::optional<double> input_error;
  // Names the later call that the difference reached, which shows that it matters.
  std::string reaches;
  std::string hint;
  // The index of the bad run's event at which the difference first shows.
  std::uint32_t event = 0;
  // How many times its limit the difference is. It is infinite if the difference has no size.
  double excess = INFINITY;
  bool is_opaque = false;     // See ErrorTrace.
  std::uint64_t repeats = 0;  // This many later findings have the same cause and source line.
  std::optional<Receipt> receipt;
  // A comparison by token gives the token's place, and its sequence's number in the good run.
  std::optional<int> token;
  std::optional<int> sequence;
};

}  // namespace tensortap::analysis
