// The call at which two runs part, and the numbers that show it.
#ifndef TENSORTAP_TOOLS_ANALYSIS_COMPARE_FINDING_H_
#define TENSORTAP_TOOLS_ANALYSIS_COMPARE_FINDING_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/analysis/flow/place.h"

namespace tensortap::analysis {

enum class Cause : std::uint8_t {
  kOutput,
  kArguments,
  kInput,
  kParameter,
  kMissing,
  kExtra,
  kReplaced,
  kNoGradient
};

// As the JSON spells it.
std::string_view NameOf(Cause cause);

struct Evidence {
  std::string call;
  std::string slot;
  std::string good;
  std::string bad;
  std::optional<double> error = {};
  double allowed = 0;
  std::string pattern = {};  // What the difference looks like, if it has a known look.
};

struct Finding {
  Cause cause = Cause::kOutput;
  Place place;  // In the bad run, unless the call is missing from it.
  std::optional<Place> partner;
  std::string summary;
  std::vector<Evidence> evidence;
  std::optional<double> input_error;
  std::string reaches;  // The later call that showed it to be no rewrite.
  std::string hint;
  std::uint32_t event = 0;  // When the bad run first shows it.
};

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_COMPARE_FINDING_H_
