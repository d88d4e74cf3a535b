// Says how far apart two correct optimizers' updates may be, given the error of their gradients.
#pragma once

#include "common/formats/dump/reader/dump.h"
#include "common/formats/dump/reader/training_state.h"

namespace tensortap::analysis {

struct UpdateRule {
  static UpdateRule Of(const Dump& dump, const TrainingState& state,
                       const ParameterState& parameter);

  // Returns the absolute distance to allow between two updates whose norm is `update`. `noise` is
  // the error of the gradient and of the state, and `limit` is the margin on an expected error.
  [[nodiscard]] double AllowedDistance(const Form& form, double update, double noise,
                                       double limit) const;

  // True if the optimizer takes a step of about the same size for every element, as Adam does. An
  // element whose gradient is mostly noise may then step the other way.
  bool normalises = false;
  double learning_rate = 0;  // It is 0 if it is unknown.
};

}  // namespace tensortap::analysis
