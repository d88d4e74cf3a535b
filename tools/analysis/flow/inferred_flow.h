// Guesses the dataflow where a dump does not record it, as msprobe's and format 1 don't. Tensors
// with equal statistics are taken for the same tensor.
#pragma once

#include <cstdint>
#include <vector>

#include "common/formats/dump/reader/dump.h"
#include "tools/analysis/flow/flow.h"

namespace tensortap::analysis {

// Gives each tensor an edge to the latest result with its statistics, and marks the memory that may
// be unwritten. In a dump with recorded edges, it adds one only to a non-finite tensor that has
// none.
void InferEdges(Dump& dump);

// Holds the guesses themselves. `compare` uses them for every dump, so that it judges all formats
// alike.
class InferredFlow : public Flow {
 public:
  // The dump must outlive the InferredFlow.
  explicit InferredFlow(const Dump& dump);

  // Returns the first call that has the slot's value as an output, or kNone.
  [[nodiscard]] Id ProducerAt(Id slot) const { return producers_[dump().slots[slot].value]; }
  // Returns whether the call leaves that output uninitialised.
  [[nodiscard]] bool IsUnwritten(Id call, Id slot) const;
  // Returns whether the call may be copying uninitialised memory.
  [[nodiscard]] bool MayMoveUnwritten(Id call) const;
  // Returns whether this is the backward call of an operator that returned its input unchanged,
  // such as a dropout that is off. Its record then repeats that of the call that produced the
  // input.
  [[nodiscard]] bool SharesNodeWithInput(Id call) const;

  // The slot holds the gradient of some tensor. Returns the backward calls, up to this one, of the
  // APIs that used that tensor.
  [[nodiscard]] std::vector<Id> ContributorsTo(Id call, Id slot) const;
  // An API's backward record shows only its last autograd node. For a gradient that no record
  // produced, returns the backward call whose other nodes probably computed it, or kNone.
  [[nodiscard]] Id HiddenSourceOf(Id call, Id slot) const;

 private:
  [[nodiscard]] Id ForwardValueOf(Id call, Id slot) const;

  std::vector<Id> producers_;  // Indexed by value.
  std::uint32_t first_allocation_ = kNone;
};

}  // namespace tensortap::analysis
