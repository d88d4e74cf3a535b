// Puts a dump's records in the order in which they ran, which msprobe's files only imply.
#pragma once

#include "common/formats/dump/reader/dump.h"

namespace tensortap::analysis {

// Sets each call's `twin`, `begin` and `end`, and the dump's `events`. Breaks any cycle of parents.
void OrderCalls(Dump& dump);

}  // namespace tensortap::analysis
