// Predicts the factor by which a correct operator multiplies the error of each of its operands. It
// uses only the kind of operator, and the sizes of the tensors.
#pragma once

#include <span>

#include "common/formats/dump/reader/dump.h"
#include "tools/analysis/flow/operators.h"

namespace tensortap::analysis {

struct Operand {
  [[nodiscard]] double norm() const;
  [[nodiscard]] bool is_real() const { return EpsilonOf(form->element) > 0; }
  // Returns the largest magnitude, apart from a mask's fill.
  [[nodiscard]] double largest() const;

  Id slot;
  const Value* value;
  const Form* form;
  double size;  // The root mean square of the elements, apart from a mask's fill.
};

struct CallShape {
  const Operator& op;
  bool is_gradient;
  std::span<const Operand> inputs;
  // For a backward call, these are its forward call's inputs and first result.
  std::span<const Operand> saved = {};
  const Operand* saved_result = nullptr;
  double score_scale = 0;  // An attention's `scale`, or 0 for the default.
};

// Returns the gain from `call.inputs[index]` to `result`.
double InputGain(const CallShape& call, std::size_t index, const Operand& result);
// Returns the gain from the tensors that a backward call's forward call saved. It is 0 if the
// gradient doesn't depend on them.
double SavedGain(const CallShape& call, const Operand& result);
// Returns the gain from a tensor to a copy, a part or a rearrangement of it.
double SelectionGain(const Operand& source, const Operand& result);
// Returns the gain from an addend to the sum.
double AddendGain(const Operand& addend, const Operand& sum);

// Returns the error to allow because a few noisy elements lie so near an edge of the operator, such
// as a tie in a maximum, that they land on its other side.
double FlipAllowance(const CallShape& call, const Operand& result, double noise);

}  // namespace tensortap::analysis
