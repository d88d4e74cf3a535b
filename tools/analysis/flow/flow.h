// Follows tensors from the calls that make them to the calls that use them, within one dump.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "common/formats/dump/reader/dump.h"
#include "tools/analysis/flow/operators.h"

namespace tensortap::analysis {

class Flow {
 public:
  // The dump must outlive the Flow.
  explicit Flow(const Dump& dump);

  [[nodiscard]] const Dump& dump() const { return dump_; }
  [[nodiscard]] const Operator& OperatorAt(Id call) const {
    return *operators_[dump_.calls[call].stem];
  }
  // Returns the first call that has the slot's value as an output, or kNone.
  [[nodiscard]] Id ProducerAt(Id slot) const { return producers_[dump_.slots[slot].value]; }
  // Returns whether the call ignores the elements of that input.
  [[nodiscard]] bool IsUnread(Id call, Id slot) const;
  // Returns whether the call leaves that output uninitialised.
  [[nodiscard]] bool IsUnwritten(Id call, Id slot) const;
  // Returns whether the call may be copying uninitialised memory.
  [[nodiscard]] bool MayMoveUnwritten(Id call) const;
  [[nodiscard]] bool IsInOptimizer(Id call) const;
  // Returns whether this is the backward call of an operator that returned its input unchanged,
  // such as a dropout that is off. Its record then repeats that of the call that produced the
  // input.
  [[nodiscard]] bool SharesNodeWithInput(Id call) const;
  // Returns the input slot with that keyword or position, or kNone.
  [[nodiscard]] Id FindArgument(Id call, std::string_view keyword, std::string_view position) const;

  // The slot holds the gradient of some tensor. Returns the backward calls, up to this one, of the
  // APIs that used that tensor.
  [[nodiscard]] std::vector<Id> ContributorsTo(Id call, Id slot) const;
  // An API's backward record shows only its last autograd node. For a gradient that no record
  // produced, returns the backward call whose other nodes probably computed it, or kNone.
  [[nodiscard]] Id HiddenSourceOf(Id call, Id slot) const;

 private:
  [[nodiscard]] Id ForwardValueOf(Id call, Id slot) const;

  const Dump& dump_;
  std::vector<std::optional<Operator>> operators_;  // Indexed by stem.
  std::vector<Id> producers_;
  std::uint32_t first_allocation_ = kNone;
};

}  // namespace tensortap::analysis
