// Follows a dump's edges from each tensor to the calls that made it, and knows how each call treats
// its tensors.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "common/formats/dump/reader/dump.h"
#include "tools/analysis/flow/operators.h"

namespace tensortap::analysis {

// A TensorSource is where a tensor's elements were last written.
struct TensorSource {
  Edge edge;
  bool is_view;  // If this is true, the two tensors may share only some of their elements.
};

using Sources = absl::InlinedVector<TensorSource, 2>;

class Flow {
 public:
  // The dump must outlive the Flow.
  explicit Flow(const Dump& dump);

  [[nodiscard]] const Dump& dump() const { return dump_; }
  [[nodiscard]] const Operator& OperatorAt(Id call) const {
    return *operators_[dump_.calls[call].stem];
  }
  // Follows each of the slot's edges, and goes on past views that have no statistics.
  [[nodiscard]] Sources SourcesOf(Id slot) const;
  // Returns whether the call ignores the elements of that input.
  [[nodiscard]] bool IsUnread(Id call, Id slot) const;
  // Returns whether the call leaves that output uninitialised, although the dump doesn't mark it.
  [[nodiscard]] bool LeavesUnwritten(Id call, Id slot) const;
  // Returns whether this is the backward call of an operator that returned its input unchanged,
  // such as a dropout that is off. Its record then repeats that of the call that produced the
  // input.
  [[nodiscard]] bool SharesNodeWithInput(Id call) const;
  // Returns whether the call is part of an optimizer's step, or of the clipping before it.
  [[nodiscard]] bool IsInOptimizer(Id call) const;
  // Returns the input slot with that keyword or position, or kNone.
  [[nodiscard]] Id FindArgument(Id call, std::string_view keyword, std::string_view position) const;

 private:
  [[nodiscard]] Id ViewedBy(Edge edge) const;

  const Dump& dump_;
  std::vector<std::optional<Operator>> operators_;  // Indexed by stem.
};

}  // namespace tensortap::analysis
