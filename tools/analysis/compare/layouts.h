// Tells whether two runs split a step's work differently among micro-batches and ranks.
#pragma once

#include "common/formats/dump/reader/dump.h"

namespace tensortap::analysis {

struct Layouts {
  // Judges by one rank of each run.
  static Layouts Of(const Dump& good, const Dump& bad, bool have_one_rank_count);

  bool differ = false;
  // True if the ranks share out the batch differently, and nothing that must be equal is recorded.
  bool are_incomparable = false;
  bool have_parameters = false;  // Both dumps give the state of each parameter.
  // True if the model's calls see the same tensors all the same, once DTensors are put together.
  bool have_alike_calls = false;
};

}  // namespace tensortap::analysis
