// Says how much rounding a pair of runs may have, from their dtypes and their switches.
#pragma once

#include "tools/analysis/align/alignment.h"

namespace tensortap::analysis {

struct Strictness {
  bool is_exact = false;
  bool ignores_dtypes = false;
};

// Returns the error that one operator's rounding adds to exact inputs.
double RoundingOf(double epsilon);

// Returns whether the run computes float32 products of this kind with TF32 or Ascend's HF32.
bool UsesTf32(const Dump& dump, bool is_convolution);
bool IsConvolution(const Operator& op);

// Only the good run's precision counts, so that a lower one in the bad run is a difference. With
// `ignores_dtypes`, the lower of the two counts.
class Precision {
 public:
  Precision(const Dump& good, const Dump& bad, const Strictness& strictness);

  // Returns the unit roundoff of the narrowest type in which the runs may compute.
  [[nodiscard]] double coarsest() const { return coarsest_; }
  [[nodiscard]] bool is_narrow() const { return coarsest_ > EpsilonOf(ElementType::kFloat32); }
  // Returns the unit roundoff to allow for a tensor of either run.
  [[nodiscard]] double EpsilonFor(const Form& form) const {
    return std::min(EpsilonOf(form.element), coarsest_);
  }
  // Returns the unit roundoff to which the operator rounds its float32 inputs, or 0 if it doesn't.
  [[nodiscard]] double EpsilonInside(const Operator& op) const;

  // Returns the error to expect after a whole model whose inside was not compared. `given` is the
  // error of the model's inputs and weights, or for a gradient that of the forward pass.
  [[nodiscard]] double WholeModelNoise(bool is_gradient, double given) const;

 private:
  double coarsest_ = 0;
  bool has_tf32_products_ = false;
  bool has_tf32_convolutions_ = false;
};

}  // namespace tensortap::analysis
