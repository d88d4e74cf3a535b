// Follows the NaNs and Infs of one rank's step along the edges. It finds each place where one is
// born, and whether that value goes on to affect the step's results.
#pragma once

#include <cstdint>
#include <vector>

#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/flow/flow.h"

namespace tensortap::analysis {

struct Birth {
  enum class Way : std::uint8_t {
    kComputed,   // The slot is a result of the call.
    kUntraced,   // No recorded call is known to have made the tensor.
    kHidden,     // `producer` made the tensor, but its record does not describe it.
    kChanged,    // The tensor was finite when `producer` made it.
    kSummed,     // The tensor is a sum of finite gradients, and `producer` made the last of them.
    kUnwritten,  // The tensor is memory that `producer` left unwritten.
  };

  // The value is first seen in this slot of this call.
  Id call;
  Id slot;
  Way way;
  Id producer = kNone;
  Id reaches = kNone;            // The first call that shows the value to be harmful, if any.
  bool is_in_backward = false;   // The value was born while gradients were computed or prepared.
  bool is_skipped = false;       // A loss scaler kept the value out of the weights.
  bool may_be_a_metric = false;  // The value is a scalar Inf that nothing uses.
  bool follows_mask = false;     // The call's inputs have the infinities of a mask.
};

struct Births {
  std::vector<Birth> all;  // They are in the order of execution.
  // The number of tensors whose infinities are intended, as in attention masks.
  std::uint64_t masks = 0;
};

Births FindBirths(const Flow& flow, const TrainingState& state);

}  // namespace tensortap::analysis
