// Says what the difference between two tensors looks like.
#ifndef TENSORTAP_TOOLS_ANALYSIS_COMPARE_PATTERN_H_
#define TENSORTAP_TOOLS_ANALYSIS_COMPARE_PATTERN_H_

#include <string>

#include "tools/analysis/compare/distance.h"

namespace tensortap::analysis {

// Such as "the same elements in other places". Empty if it has no known look.
std::string PatternOf(const Value& good, const Value& bad, const Form& form,
                      const Distance& distance);

// Whether the bad tensor is the good one times a number.
bool IsScaled(const Value& good, const Value& bad, const Form& form);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_COMPARE_PATTERN_H_
