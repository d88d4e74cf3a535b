// Sorts operators by how likely each is to be the cause of a loss of precision, which lets the
// config's `risk_level` leave out the unlikely ones.
#pragma once

#include <cstdint>
#include <string_view>

namespace tensortap {

// Each level records a part of what the one before it does.
enum class RiskLevel : std::uint8_t {
  kAll = 0,
  kFocus = 1,  // This leaves out the operators that only make, move or cast values.
  kCore = 2,   // This keeps only long sums, collectives, and code that isn't the framework's own.
};

// Returns the strictest level that records an API or an extra call, such as "Functional.linear".
RiskLevel StrictestLevelFor(std::string_view name);

}  // namespace tensortap
