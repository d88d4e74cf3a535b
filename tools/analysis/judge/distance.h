// Measures how far apart two tensors are, from their files, their sketches or their statistics,
// and says what the difference looks like.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/formats/dump/reader/dump.h"

namespace tensortap::analysis {

struct Distance {
  enum class Kind : std::uint8_t { kNumbers, kUnknown, kShape, kDtype, kNonFinite };

  // Returns the number to compare with a tolerance. A difference in shape, dtype or non-finite
  // elements counts as at least 1.
  [[nodiscard]] double error() const {
    return kind == Kind::kNumbers || kind == Kind::kUnknown ? relative : std::max(relative, 1.0);
  }

  Kind kind = Kind::kNumbers;
  double relative = 0;  // The estimated L2 distance, divided by `norm`.
  double norm = 0;      // The norm of the good run's tensor, or if that is 0, of the bad run's.
  bool is_lower_bound = false;  // The dumps have neither sketches nor the tensors themselves.
  // True if the statistics are equal, but the checksums that would confirm it can't be compared.
  bool is_unconfirmed = false;
};

// Returns the L2 norm of the finite elements, or an estimate if the dump lacks it.
double NormOf(const Value& value, const Form& form);
// Compares two tensors of the same form, of which `a` is the good run's.
Distance DistanceBetween(const Value& a, const Value& b, const Form& form, double epsilon);
Distance DistanceBetween(const Dump& good, Id good_slot, const Dump& bad, Id bad_slot,
                         bool ignores_dtypes);

// Returns a phrase such as "the same elements in other places", or an empty string if the
// difference fits no known pattern.
std::string PatternOf(const Value& good, const Value& bad, const Form& form,
                      const Distance& distance);

// If the bad tensor is the good one times a number, returns that number.
std::optional<double> ScaleBetween(const Value& good, const Value& bad, const Form& form);

}  // namespace tensortap::analysis
