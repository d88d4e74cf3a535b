// Compares the arguments of two calls that are not tensors.
#pragma once

#include <optional>
#include <span>

#include "tools/analysis/align/alignment.h"

namespace tensortap::analysis {

struct ArgumentDifference {
  SlotPair slots;
  // True for a constant such as an epsilon, or a mode, which may change the result only a little.
  bool is_setting;
};

// Returns the first setting that differs, or else the first other argument that differs. Two real
// numbers within the relative `slack` count as equal, because they may be computed from tensors.
std::optional<ArgumentDifference> FindArgumentDifference(const Alignment& alignment, Id bad_call,
                                                         std::span<const SlotPair> pairs,
                                                         double slack);

}  // namespace tensortap::analysis
