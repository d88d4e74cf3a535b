// Pairs modules by their paths, the calls inside each pair by their order, and gradients by their
// forward calls.
#ifndef TENSORTAP_TOOLS_ANALYSIS_COMPARE_CALL_PAIRING_H_
#define TENSORTAP_TOOLS_ANALYSIS_COMPARE_CALL_PAIRING_H_

#include "tools/analysis/compare/alignment.h"
#include "tools/analysis/compare/mapping.h"

namespace tensortap::analysis {

// Fills in each partner that is still kNone, where there is a match.
void PairCalls(Side& good, Side& bad, const Renamer& renamer);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_COMPARE_CALL_PAIRING_H_
