// Carries errors along one run's edges and through its calls, and so predicts the error that a
// tensor has if the call that made it is correct.
#pragma once

#include <deque>
#include <vector>

#include "tools/analysis/align/alignment.h"
#include "tools/analysis/judge/baseline.h"
#include "tools/analysis/judge/error_trace.h"
#include "tools/analysis/judge/gains.h"
#include "tools/analysis/judge/precision.h"

namespace tensortap::analysis {

// The two runs share their traces. The first is that of all identical tensors, and the second that
// of the tensors that have neither a producer nor a measurement.
using Traces = std::deque<ErrorTrace>;
inline constexpr Id kIdentical = 0;
inline constexpr Id kUntraced = 1;
Traces FirstTraces();

struct Prediction {
  // Includes what the other run predicts for the same tensor.
  void Merge(const Prediction& other);

  ErrorTrace trace;
  double flips = 0;         // See FlipAllowance.
  double given = 0;         // The largest error of an operand.
  double rounding = 0;      // The rounding of the result alone.
  double cancellation = 1;  // The largest gain of an operand.
  // True if the operator weighs its input's elements anew. An outlier may have hidden the error of
  // the other elements until now.
  bool reweighs = false;
  bool normalises = false;  // It may even scale each row to one size, which removes an outlier.
};

class ErrorFlow {
 public:
  // The arguments must outlive the ErrorFlow.
  ErrorFlow(const Side& side, bool is_bad_run, const Precision& precision, const Baseline& baseline,
            Traces& traces);

  // Predicts a tensor from its edges.
  Prediction Arriving(Id slot);
  // Predicts a result of the call from the call's operands.
  Prediction Through(Id call, Id slot);
  // Chooses between the two.
  Prediction Predict(Id call, Id slot);

  // Gives a trace to each of the call's inputs, or to each of its outputs, without a measurement.
  void PassThrough(Id call, bool is_end);
  void PassThroughSlot(Id call, Id slot);

  // Returns the index of the slot's trace, or kNone if it has none yet.
  [[nodiscard]] Id TraceAt(Id slot) const { return trace_of_slot_[slot]; }
  void Set(Id slot, Id trace) { trace_of_slot_[slot] = trace; }
  // Also makes the trace that of each later tensor that has the same statistics and no partner.
  void SetMeasured(Id slot, Id trace);

  // Marks the tensors from which the slot takes its values.
  void UseSourcesOf(Id slot);
  [[nodiscard]] bool IsUsed(Id call, Id slot) const {
    return is_value_used_[dump_.slots[slot].value] || is_slot_used_[slot] || is_call_used_[call];
  }
  // Returns whether the slot is a tensor whose values matter to the call, or come from it.
  [[nodiscard]] bool HoldsValues(Id call, Id slot) const;

 private:
  using Operands = absl::InlinedVector<Operand, 6>;

  [[nodiscard]] const ErrorTrace& TraceOrNone(Id slot) const;
  [[nodiscard]] Operand OperandAt(Id slot) const;
  Operands OperandsOf(Id call, Id result);
  [[nodiscard]] double RoundingIn(const CallShape& shape, const Operand& result) const;
  [[nodiscard]] double NoiseAtEdges(const CallShape& shape, const Operand& result) const;
  [[nodiscard]] Prediction FromOperands(const CallShape& shape, const Operand& result) const;
  void AddRounding(double rounding, double gain, Prediction& prediction) const;
  [[nodiscard]] Operand ResultOf(const CallShape& shape, Id slot) const;
  void InheritForwardResults(Id call, Id slot, Prediction& prediction) const;

  const Dump& dump_;
  const Flow& flow_;
  const bool is_bad_run_;
  const Precision& precision_;
  const Baseline& baseline_;
  Traces& traces_;
  std::vector<Id> trace_of_slot_;
  std::vector<Id> trace_of_value_;
  std::vector<bool> is_slot_used_;
  std::vector<bool> is_value_used_;
  std::vector<bool> is_call_used_;  // A gradient left one of the call's unrecorded nodes.
  // These hold the inputs of the latest foreach call, by their place in its lists.
  Id bulk_call_ = kNone;
  absl::flat_hash_map<int, std::vector<Id>> bulk_inputs_;
};

}  // namespace tensortap::analysis
