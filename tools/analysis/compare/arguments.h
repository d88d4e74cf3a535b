// Compares the non-tensor arguments of two calls.
#ifndef TENSORTAP_TOOLS_ANALYSIS_COMPARE_ARGUMENTS_H_
#define TENSORTAP_TOOLS_ANALYSIS_COMPARE_ARGUMENTS_H_

#include <optional>
#include <span>

#include "tools/analysis/compare/alignment.h"

namespace tensortap::analysis {

struct ArgumentDifference {
  SlotPair slots;
  // True for a constant such as an epsilon, or a mode, which changes the result only a little.
  bool is_setting;
};

// Returns the first setting that differs, or else the first other argument that differs. Two real
// numbers within the relative `slack` count as equal, because they may be computed from tensors.
std::optional<ArgumentDifference> FindArgumentDifference(const Alignment& alignment, Id bad_call,
                                                         std::span<const SlotPair> pairs,
                                                         double slack);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_COMPARE_ARGUMENTS_H_
