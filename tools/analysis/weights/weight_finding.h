// Describes one tensor that did not arrive as it should have.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace tensortap::analysis {

// Findings are ranked in this order. docs/guides/weights.md says what each cause means.
enum class WeightCause : std::uint8_t {
  kTie,
  kSwapped,
  kTransposed,
  kMissing,
  kShape,
  kNonFinite,
  kReordered,
  kUnrelated,
  kStale,
  kChanged,
  kRoundTrip,
  kDtype,
  kExtra,
};

struct WeightFinding {
  WeightCause cause;
  std::string parameter;
  std::string summary;       // These sentences follow the parameter's name.
  std::string partner = {};  // This is the other tensor of a swap or of a tie.
  std::optional<double> error = {};
};

}  // namespace tensortap::analysis
