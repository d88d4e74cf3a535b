// Compares the arguments of two calls that are no tensors.
#ifndef TENSORTAP_TOOLS_ANALYSIS_COMPARE_ARGUMENTS_H_
#define TENSORTAP_TOOLS_ANALYSIS_COMPARE_ARGUMENTS_H_

#include <optional>
#include <span>

#include "tools/analysis/compare/alignment.h"

namespace tensortap::analysis {

struct ArgumentDifference {
  SlotPair slots;
  // A constant such as an epsilon, or a mode, which is meant to move the result only a little.
  bool is_setting;
};

// A number within `slack` of its partner was computed from tensors, and is the same.
std::optional<ArgumentDifference> FindArgumentDifference(const Alignment& alignment, Id bad_call,
                                                         std::span<const SlotPair> pairs,
                                                         double slack);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_COMPARE_ARGUMENTS_H_
