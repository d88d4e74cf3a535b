// Measures how far a second good run is from the first, tensor by tensor.
#pragma once

#include <algorithm>
#include <vector>

#include "common/formats/dump/reader/dump.h"

namespace tensortap::analysis {

class Baseline {
 public:
  Baseline() = default;
  Baseline(const Dump& good, const Dump& second);

  [[nodiscard]] double ErrorAt(Id good_slot) const {
    return errors_.empty() ? 0 : errors_[good_slot];
  }
  // Returns `rounding`, or a smaller tolerance if the two good runs are closer than `rounding`
  // predicts. A bit-identical baseline says nothing about noise, so it changes nothing.
  [[nodiscard]] double Tighten(double rounding) const {
    return median_ == 0 ? rounding : std::min(rounding, median_);
  }
  [[nodiscard]] double median() const { return median_; }

 private:
  std::vector<float> errors_;
  double median_ = 0;  // The median of the errors that are above 0.
};

}  // namespace tensortap::analysis
