// Computes msprobe's six metrics of two tensors, element by element.
#pragma once

#include <cstdint>
#include <string>

namespace tensortap::analysis {

struct TensorMetrics {
  enum class Outcome : std::uint8_t { kMeasured, kUnreadable, kShapesDiffer, kNonFinitesDiffer };

  Outcome outcome = Outcome::kMeasured;
  std::string problem = {};
  std::uint64_t elements = 0;
  double cosine = 1;
  double distance = 0;
  double largest_error = 0;
  double largest_relative_error = 0;
  double within_one_thousandth = 1;
  double within_five_thousandths = 1;
};

// A relative error is divided by `in_place_of_zero` where the trusted element is 0.
TensorMetrics MeasureFiles(const std::string& tested, const std::string& trusted,
                           double in_place_of_zero);

}  // namespace tensortap::analysis
