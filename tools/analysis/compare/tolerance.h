// Computes how large an error rounding can explain. docs/guides/compare.md describes the rules.
#pragma once

#include <optional>
#include <span>

#include "tools/analysis/compare/distance.h"
#include "tools/analysis/flow/flow.h"

namespace tensortap::analysis {

// A correct operator may magnify the error of its inputs by this factor.
inline constexpr double kGrowth = 4;

// A tensor that a call reads, with the relative error that it is known or feared to have.
struct Operand {
  const Value* value;
  const Form* form;
  double noise;

  [[nodiscard]] double norm() const { return NormOf(*value, *form); }
  [[nodiscard]] double rms() const;
};

// Returns the relative error that one operator's rounding adds to exact inputs.
double RoundingOf(double epsilon);
// Returns whether the tensor has a fill such as -10000 or -inf, which hides the errors of its other
// elements.
bool IsMaskLike(const Value& value);

struct Tolerance {
  double allowed = 0;       // Both this and `inherited` are relative to the output's norm.
  double inherited = 0;     // The noise that the inputs are expected to leave in the output.
  double cancellation = 1;  // Without cancellation, the output would be this many times larger.
  double flips = 0;         // The part of `allowed` that is for single elements crossing an edge.
};

struct CallFacts {
  const Operator& op;
  bool is_gradient;
  bool is_module;
  std::span<const Operand> inputs;
  // For a backward call, these are its forward call's inputs and first output.
  std::span<const Operand> forward_inputs;
  std::optional<Operand> forward_output;
  double other_noise;  // The noise from the forward call, or from the calls inside a module.
  double rounding;
};

Tolerance ToleranceOf(const CallFacts& call, const Operand& output);

}  // namespace tensortap::analysis
