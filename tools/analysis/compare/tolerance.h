// How large an error rounding can explain. docs/guides/compare.md gives the reasons for these
// rules.
#ifndef TENSORTAP_TOOLS_ANALYSIS_COMPARE_TOLERANCE_H_
#define TENSORTAP_TOOLS_ANALYSIS_COMPARE_TOLERANCE_H_

#include <optional>
#include <span>

#include "tools/analysis/compare/distance.h"
#include "tools/analysis/flow/flow.h"

namespace tensortap::analysis {

// How much a sound operator may magnify the error of its inputs.
inline constexpr double kGrowth = 4;

// A tensor that a call reads, with the relative error that it is known or feared to have.
struct Operand {
  const Value* value;
  const Form* form;
  double noise;

  [[nodiscard]] double norm() const { return NormOf(*value, *form); }
  [[nodiscard]] double rms() const;
};

// The relative error of one operator's rounding, on exact inputs.
double RoundingOf(double epsilon);
// A fill such as -10000 or -inf, which hides the errors of the other elements.
bool IsMaskLike(const Value& value);

struct Tolerance {
  double allowed = 0;       // Relative to the output's norm, as is `inherited`.
  double inherited = 0;     // The noise that the inputs are expected to leave in it.
  double cancellation = 1;  // How much larger the output would be if nothing cancelled.
  double flips = 0;         // The part of `allowed` that is for single elements crossing an edge.
};

struct CallFacts {
  const Operator& op;
  bool is_gradient;
  bool is_module;
  std::span<const Operand> inputs;
  // For a gradient: its forward call's inputs and first output.
  std::span<const Operand> forward_inputs;
  std::optional<Operand> forward_output;
  double other_noise;  // From the forward call, or from calls inside a module.
  double rounding;
};

Tolerance ToleranceOf(const CallFacts& call, const Operand& output);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_COMPARE_TOLERANCE_H_
