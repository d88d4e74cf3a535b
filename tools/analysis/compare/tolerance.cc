#include "tools/analysis/compare/tolerance.h"

#include <algorithm>
#include <cmath>

namespace tensortap::analysis {
namespace {

constexpr double kSmallestHalf = 6e-8;

bool IsReal(const Operand& operand) { return EpsilonOf(operand.form->element) > 0; }

double LargestElement(const Value& value) {
  const double low = IsMaskLike(value) || !std::isfinite(value.min) ? 0 : std::abs(value.min);
  return std::max(std::isfinite(value.max) ? std::abs(value.max) : 0, low);
}

// Returns the expected norm of a sum of products whose signs are random.
double ProductNorm(const Operand& a, const Operand& b, double elements) {
  const double terms = std::sqrt(a.form->elements * b.form->elements / elements);
  return a.rms() * b.rms() * std::sqrt(elements * std::max(terms, 1.0));
}

// Returns the norm that the output would have if nothing cancelled.
double ForwardNormBeforeCancelling(const CallFacts& call, const Operand& output) {
  const double elements = output.form->elements;
  if (call.op.effect == Effect::kProduct && call.inputs.size() >= 2)
    return ProductNorm(call.inputs[0], call.inputs[1], elements);
  if (call.op.effect != Effect::kPlain && call.op.effect != Effect::kAdds) return 0;
  double reach = 0;
  for (const Operand& input : call.inputs) {
    if (!IsReal(input) || IsMaskLike(*input.value)) continue;
    const double terms =
        call.op.effect == Effect::kAdds ? std::max(input.form->elements, elements) : elements;
    reach = std::max(reach, input.rms() * std::sqrt(terms));
    if (call.is_module) break;
  }
  return reach;
}

double BackwardNormBeforeCancelling(const CallFacts& call, const Operand& output) {
  if (call.inputs.empty()) return 0;
  const Operand& gradient = *std::ranges::max_element(call.inputs, {}, &Operand::norm);
  const double elements = output.form->elements;
  const bool is_sum = elements < gradient.form->elements;
  if (call.op.effect == Effect::kProduct && call.forward_inputs.size() >= 2) {
    double reach = 0;
    for (const int which : {0, 1}) {
      if (call.forward_inputs[which].form->elements != elements) continue;
      reach = std::max(reach, ProductNorm(gradient, call.forward_inputs[1 - which], elements));
    }
    return reach > 0 ? reach : gradient.norm();
  }
  if (elements > gradient.form->elements ||
      (!is_sum && (call.op.effect == Effect::kMoves || call.op.name == "mul")))
    return 0;
  if (!call.forward_output || call.forward_inputs.empty()) return gradient.norm();
  if (call.op.name == "softmax") return gradient.norm() * call.forward_output->rms();
  if (is_sum)
    return gradient.norm() *
           std::max(1.0, call.op.name == "mul" ? call.forward_inputs[0].rms() : 0);
  const double size = call.forward_inputs[0].rms();
  return gradient.norm() *
         (size > 0 && call.op.effect == Effect::kScales ? call.forward_output->rms() / size : 1);
}

// Returns the largest noise among the inputs, relative to the output. A small addend contributes
// little, however noisy it is.
double InheritedNoise(const CallFacts& call, const Operand& output, double scale) {
  double noise = call.other_noise;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const Operand& input = call.inputs[i];
    const bool is_bias = i >= 2 && input.form->shape.size() == 1;
    const bool is_addend = !call.is_gradient && (call.op.effect == Effect::kAdds || is_bias) &&
                           !IsMaskLike(*output.value);
    const double share =
        input.rms() * std::sqrt(std::max(input.form->elements, output.form->elements)) / scale;
    noise = std::max(noise, input.noise * (is_addend && share < 1 ? share : 1));
  }
  return noise;
}

double Steepness(const CallFacts& call) {
  const std::span<const Operand> inputs = call.is_gradient ? call.forward_inputs : call.inputs;
  if (inputs.empty()) return 1;
  if (call.op.effect == Effect::kSteep) return std::max(1.0, LargestElement(*inputs[0].value) / 4);
  if (call.op.effect != Effect::kSingular || !IsReal(inputs.back())) return 1;
  // A root or a power of a small number is small, though its slope isn't.
  if (!call.is_gradient && (call.op.name == "sqrt" || call.op.name == "pow")) return 1;
  if (inputs.size() == 1 && call.op.name == "div") return 1;
  const Operand& divisor = inputs.back();
  if (divisor.noise == 0 || call.op.name == "pow") return 1;
  const double nearest = std::max(divisor.value->min, -divisor.value->max);
  return nearest > 0 ? std::max(1.0, divisor.rms() / nearest) : std::sqrt(divisor.form->elements);
}

// Returns the error to allow for an operator with a discontinuity, such as sign. A few noisy
// elements lie so near the jump that they land on its other side.
double Flips(const CallFacts& call, const Operand& output, double noise, double scale) {
  const bool jumps = call.is_gradient ? call.op.gradient_jumps : call.op.jumps || !IsReal(output);
  if (!jumps || noise == 0) return 0;
  double elements = output.form->elements;
  double largest = std::max(LargestElement(*output.value), IsReal(output) ? 0.0 : 1.0);
  for (const Operand& input : call.inputs) {
    elements = std::max(elements, input.form->elements);
    if (call.is_gradient) largest = std::max(largest, LargestElement(*input.value));
  }
  const double expected = std::max(2.0, kGrowth * noise * elements);
  return std::max(kGrowth * std::sqrt(noise),
                  largest * (call.is_gradient ? 2 : std::sqrt(expected)) / scale);
}

}  // namespace

double Operand::rms() const { return norm() / std::sqrt(std::max(form->elements, 1.0)); }

double RoundingOf(double epsilon) {
  // Wide types add up long sums in their own precision, and narrow ones in float32. A sketch can't
  // resolve a float64's last bits.
  if (epsilon == 0) return 0;
  return epsilon > 0x1p-24 ? std::max(4 * epsilon, 1e-5) : epsilon == 0x1p-24 ? 1e-5 : 2e-6;
}

bool IsMaskLike(const Value& value) {
  return value.min <= -1000 && -value.min > 100 * std::abs(value.max);
}

Tolerance ToleranceOf(const CallFacts& call, const Operand& output) {
  const double norm = std::max(output.norm(), 1e-300);
  const double scale = std::max(norm, call.is_gradient ? BackwardNormBeforeCancelling(call, output)
                                                       : ForwardNormBeforeCancelling(call, output));
  Tolerance tolerance{.inherited = InheritedNoise(call, output, scale),
                      .cancellation = scale / norm};
  double longest = 1;
  for (const Operand& input : call.inputs) longest = std::max(longest, input.form->elements);
  const double rounding =
      IsReal(output) && call.rounding > 0 ? std::max(call.rounding, 1e-8 * std::sqrt(longest)) : 0;
  // A module may hold many operators.
  const double growth =
      call.is_module && call.op.effect != Effect::kProduct ? 2 * kGrowth : kGrowth;
  const double steepness = Steepness(call);
  tolerance.flips = Flips(call, output, tolerance.inherited, norm);
  tolerance.allowed =
      (rounding + growth * tolerance.inherited * steepness) * tolerance.cancellation +
      tolerance.flips;
  if (output.form->element == ElementType::kFloat16)
    tolerance.allowed += kSmallestHalf * std::sqrt(output.form->elements) / norm;
  for (const Operand& input : call.inputs) {
    // All of the error may lie in the part that is selected.
    if (call.op.effect == Effect::kMoves && input.form->elements > output.form->elements &&
        !IsMaskLike(*input.value)) {
      tolerance.allowed =
          std::max(tolerance.allowed, rounding + 2 * input.noise * input.norm() / norm);
    }
  }
  return tolerance;
}

}  // namespace tensortap::analysis
