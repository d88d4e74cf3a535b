// Measures how far apart two tensors are, from their files, their sketches or their statistics.
#ifndef TENSORTAP_TOOLS_ANALYSIS_COMPARE_DISTANCE_H_
#define TENSORTAP_TOOLS_ANALYSIS_COMPARE_DISTANCE_H_

#include <cstdint>

#include "common/formats/dump/reader/dump.h"

namespace tensortap::analysis {

struct Distance {
  enum class Kind : std::uint8_t { kNumbers, kUnknown, kShape, kDtype, kNonFinite };

  // For comparing with a tolerance: any other difference than in numbers counts as total.
  [[nodiscard]] double error() const {
    return kind <= Kind::kUnknown ? relative : std::max(relative, 1.0);
  }

  Kind kind = Kind::kNumbers;
  double relative = 0;  // The L2 distance over the larger norm, as far as it can be seen.
  double norm = 0;      // That norm.
  // The statistics are equal, but the checksums that would confirm it can't be compared.
  bool is_unconfirmed = false;
};

// Over the finite elements, or an estimate of it.
double NormOf(const Value& value, const Form& form);
// Between two descriptions of one form. Without sketches it is a lower bound.
Distance DistanceBetween(const Value& a, const Value& b, const Form& form, double epsilon);
Distance DistanceBetween(const Dump& good, Id good_slot, const Dump& bad, Id bad_slot,
                         bool ignores_dtypes);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_COMPARE_DISTANCE_H_
