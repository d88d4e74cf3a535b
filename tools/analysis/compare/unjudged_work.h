// Keeps `compare` from saying "agree" about work whose records are only in calls.json, which the
// judge does not read. That work is compiled code, and foreach or fused optimizers.
#pragma once

#include <string>
#include <vector>

#include "common/formats/dump/reader/dump.h"
#include "tools/analysis/compare/drift.h"
#include "tools/analysis/compare/judge.h"

namespace tensortap::analysis {

// Each dump given to these functions has the records of calls.json and state.json.

// Returns a phrase for each kind of such work that the dump has.
std::vector<std::string> UnjudgedWorkOf(const Dump& dump);

// Returns a gap for each kind of such work, unless its results agree. `drift` must have seen the
// step.
std::vector<std::string> CheckUnjudgedWork(const Dump& good, const Dump& bad,
                                           const Strictness& strictness, const Drift& drift);

}  // namespace tensortap::analysis
