// Tells the infinities that a program makes on purpose, such as an attention mask's, from
// overflows.
#pragma once

#include "tools/analysis/flow/flow.h"

namespace tensortap::analysis {

bool HasOnlyMinusInf(const Value& value);

// Returns whether the infinities in this output are intended. `reads_mask` says whether the call
// was given a mask or an infinite number.
bool IsIntendedMask(const Flow& flow, Id call, Id slot, bool reads_mask);

// Returns whether the call gave finite results because it dropped or replaced the non-finite
// elements of its inputs. Otherwise arithmetic made them a wrong number, as in 1 / Inf.
bool DiscardsNonFinites(const Flow& flow, Id call);

}  // namespace tensortap::analysis
