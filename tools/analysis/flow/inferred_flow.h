// Guesses the dataflow where a dump does not record it, as msprobe's and format 1 don't. Tensors
// with equal statistics are taken for the same tensor.
#pragma once

#include <vector>

#include "common/formats/dump/reader/dump.h"
#include "tools/analysis/flow/flow.h"

namespace tensortap::analysis {

// Gives each tensor an edge to the latest result with its statistics, and marks the memory that may
// be unwritten. In a dump with recorded edges, it adds one only to a non-finite tensor that has
// none.
void InferEdges(Dump& dump);

// The slot holds the gradient of some tensor. Returns the backward calls, up to this one, of the
// APIs that used that tensor.
std::vector<Id> ContributorsTo(const Dump& dump, Id call, Id slot);

// An API's backward record shows only its last autograd node. For a gradient that no record
// produced, returns the backward call whose other nodes probably computed it, or kNone.
Id HiddenSourceOf(const Flow& flow, Id call, Id slot);

}  // namespace tensortap::analysis
