// Puts a dump's records in the order in which they ran, which msprobe's files only imply.
#ifndef TENSORTAP_TOOLS_ANALYSIS_DUMPS_EXECUTION_ORDER_H_
#define TENSORTAP_TOOLS_ANALYSIS_DUMPS_EXECUTION_ORDER_H_

#include "tools/analysis/dumps/dump.h"

namespace tensortap::analysis {

// Sets each call's `twin`, `begin` and `end`, and the dump's `events`. Breaks any cycle of parents.
void OrderCalls(Dump& dump);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_DUMPS_EXECUTION_ORDER_H_
