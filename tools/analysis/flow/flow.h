// Follows tensors from the calls that make them to the calls that use them, within one dump.
#ifndef TENSORTAP_TOOLS_ANALYSIS_FLOW_FLOW_H_
#define TENSORTAP_TOOLS_ANALYSIS_FLOW_FLOW_H_

#include <optional>
#include <string_view>
#include <vector>

#include "common/formats/dump/reader/dump.h"
#include "tools/analysis/flow/operators.h"

namespace tensortap::analysis {

class Flow {
 public:
  // The dump must outlive it.
  explicit Flow(const Dump& dump);

  [[nodiscard]] const Dump& dump() const { return dump_; }
  [[nodiscard]] const Operator& OperatorAt(Id call) const {
    return *operators_[dump_.calls[call].stem];
  }
  // The first call to give that value, or kNone.
  [[nodiscard]] Id ProducerOf(Id value) const { return producers_[value]; }
  // Whether the call doesn't read that input's elements.
  [[nodiscard]] bool IsUnread(Id call, Id slot) const;
  // Whether the call doesn't write that output.
  [[nodiscard]] bool IsUnwritten(Id call, Id slot) const;
  // Whether the call may be moving memory that nothing has written.
  [[nodiscard]] bool MayMoveUnwritten(Id call) const;
  [[nodiscard]] bool IsInOptimizer(Id call) const;
  // Whether it is the backward call of one that returned its input, such as a dropout that is off.
  // Its record then repeats that of the call that made the input.
  [[nodiscard]] bool SharesNodeWithInput(Id call) const;
  // The input under that keyword, or else at that position. kNone if there is none.
  [[nodiscard]] Id FindArgument(Id call, std::string_view keyword, std::string_view position) const;

  // The backward calls, so far, of the APIs that used the tensor of which that slot has the
  // gradient.
  [[nodiscard]] std::vector<Id> ContributorsTo(Id call, Id slot) const;
  // An API's backward record shows only its last node. For a gradient that no record gave, this is
  // the backward call whose other nodes computed it, or kNone.
  [[nodiscard]] Id HiddenSourceOf(Id call, Id slot) const;

 private:
  [[nodiscard]] Id ForwardValueOf(Id call, Id slot) const;

  const Dump& dump_;
  std::vector<std::optional<Operator>> operators_;  // By stem.
  std::vector<Id> producers_;
  std::uint32_t first_allocation_ = kNone;
};

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_FLOW_FLOW_H_
