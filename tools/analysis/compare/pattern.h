// Says what the difference between two tensors looks like.
#ifndef TENSORTAP_TOOLS_ANALYSIS_COMPARE_PATTERN_H_
#define TENSORTAP_TOOLS_ANALYSIS_COMPARE_PATTERN_H_

#include <string>

#include "tools/analysis/compare/distance.h"

namespace tensortap::analysis {

// Returns a phrase such as "the same elements in other places", or an empty string if the
// difference fits no known pattern.
std::string PatternOf(const Value& good, const Value& bad, const Form& form,
                      const Distance& distance);

// Returns whether the bad tensor is the good one times a number.
bool IsScaled(const Value& good, const Value& bad, const Form& form);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_COMPARE_PATTERN_H_
