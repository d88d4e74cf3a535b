// Fills in the parts that findings of every cause have.
#pragma once

#include <string>

#include "tools/analysis/align/alignment.h"
#include "tools/analysis/explain/finding.h"

namespace tensortap::analysis {

// Returns a finding at the bad run's call.
Finding FindingAt(const Alignment& alignment, Id call, Cause cause, std::string summary);
// Returns the finding for a call that only `side` makes.
Finding UnpairedCallFinding(const Alignment& alignment, const Side& side, Id call);

// Describes both values. If they are tensors, it also gives their error and its pattern.
Evidence EvidenceAt(const Alignment& alignment, Id call, SlotPair pair, double allowed = 0);

// Returns the value in a few words, such as "0.0003", or "not given" if the slot is kNone.
std::string BrieflyAt(const Dump& dump, Id slot);
// Returns a text such as "0.0006 in the bad run, against 0.0003 in the good run".
std::string Contrast(const Alignment& alignment, SlotPair pair);

}  // namespace tensortap::analysis
