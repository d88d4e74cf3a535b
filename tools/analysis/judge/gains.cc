#include "tools/analysis/judge/gains.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "tools/analysis/constants/constants.h"
#include "tools/analysis/judge/masks.h"
#include "tools/analysis/judge/precision.h"

namespace tensortap::analysis {
namespace {

// Returns the ratio of the size that a result would have if nothing cancelled to the size it has.
double Cancellation(double uncancelled, double actual) {
  return actual > 0 ? std::max(1.0, uncancelled / actual) : 1;
}

// Returns the expected size of a sum of products whose signs are random.
double ProductSize(const Operand& a, const Operand& b, double terms) {
  return a.size * b.size * std::sqrt(std::max(terms, 1.0));
}

// Returns the number of multiplications that the forward call of a product makes.
double MultiplicationsOf(const Operator& op, const Operand& a, const Operand& b,
                         const Operand& result) {
  const double results = std::max(result.form->elements, 1.0);
  const auto& left = a.form->shape;
  const auto& right = b.form->shape;
  if (IsConvolution(op) && right.size() > 2 && right[0] > 0)
    return results * b.form->elements / static_cast<double>(right[0]);
  if (op.name != "einsum" && !left.empty()) return results * static_cast<double>(left.back());
  return std::sqrt(a.form->elements * b.form->elements * results);
}

// The factors of addmm and its kin come after the addend.
std::size_t FirstFactorOf(const Operator& op, std::span<const Operand> inputs) {
  return inputs.size() > 2 && (op.name == "addmm" || op.name == "baddbmm") ? 1 : 0;
}

// The relative error of an exponential is the absolute error of its argument.
double Steepness(const CallShape& call, std::span<const Operand> inputs) {
  if (inputs.empty()) return 1;
  if (!absl::StrContains(call.op.name, "attention") || inputs.size() < 3)
    return std::max({1.0, inputs[0].size, inputs[0].largest() / kLargestPerTypical});
  const auto& shape = inputs[0].form->shape;
  const double width = shape.empty() ? 1 : static_cast<double>(shape.back());
  const double scale = call.score_scale > 0 ? call.score_scale * std::sqrt(width) : 1;
  return std::max(1.0, inputs[0].size * inputs[1].size * scale);
}

// The error of a quotient comes from the divisor's elements that are nearest to zero.
double Singularity(const CallShape& call, std::span<const Operand> inputs) {
  if (inputs.empty() || !inputs.back().is_real()) return 1;
  const std::string& name = call.op.name;
  if (name == "pow") return 2;
  if ((name == "sqrt" && !call.is_gradient) || (name == "div" && inputs.size() == 1)) return 1;
  const Operand& divisor = inputs.back();
  const double nearest = std::max(divisor.value->min, -divisor.value->max);
  const double most = std::sqrt(divisor.form->elements);
  return nearest > 0 ? std::clamp(divisor.size / nearest, 1.0, std::max(most, 1.0)) : most;
}

double ProductGain(const CallShape& call, std::size_t index, const Operand& result) {
  const std::size_t first = FirstFactorOf(call.op, call.inputs);
  if (call.inputs.size() < first + 2) return 1;
  if (index != first && index != first + 1) return AddendGain(call.inputs[index], result);
  const Operand& a = call.inputs[first];
  const Operand& b = call.inputs[first + 1];
  const double terms = MultiplicationsOf(call.op, a, b, result) / result.form->elements;
  return Cancellation(ProductSize(a, b, terms), result.size);
}

double ForwardGain(const CallShape& call, std::size_t index, const Operand& result) {
  const Operand& input = call.inputs[index];
  switch (call.op.effect) {
    case Effect::kMoves:
      if (call.op.name == "cat" || call.op.name == "stack")
        return result.norm() > 0 ? std::min(1.0, input.norm() / result.norm()) : 1;
      return SelectionGain(input, result);
    case Effect::kAdds:
      return AddendGain(input, result);
    case Effect::kProduct:
      return ProductGain(call, index, result);
    case Effect::kScales:
      if (call.op.name == "mul" && call.inputs.size() == 2 && call.inputs[1].is_real())
        return Cancellation(ProductSize(call.inputs[0], call.inputs[1], 1), result.size);
      // These take away each channel's mean, and the statistics don't show how large that is.
      return call.op.name == "batchnorm" || call.op.name == "groupnorm" ? kUnseenGain : 1;
    case Effect::kSteep:
      // The logarithms pass on the absolute error of their input.
      if (call.op.name == "logsoftmax" || absl::StrContains(call.op.name, "crossentropy")) break;
      return Steepness(call, call.inputs);
    case Effect::kSingular:
      if (call.op.name.starts_with("log"))
        return Singularity(call, call.inputs) * Cancellation(1, result.size);
      return index + 1 == call.inputs.size() || call.op.name == "addcdiv"
                 ? Singularity(call, call.inputs)
                 : 1;
    case Effect::kDampens:
      return std::sqrt(Cancellation(input.size, result.size));
    case Effect::kPlain:
      break;
  }
  return Cancellation(input.size, result.size);
}

// Returns the norm that a product's gradient would have if nothing cancelled.
double ProductGradientNorm(const CallShape& call, const Operand& gradient, const Operand& result) {
  const std::size_t first = FirstFactorOf(call.op, call.saved);
  if (call.saved.size() < first + 2) return gradient.norm();
  const double multiplications =
      MultiplicationsOf(call.op, call.saved[first], call.saved[first + 1], gradient);
  double norm = 0;
  for (const std::size_t which : {0, 1}) {
    if (call.saved[first + which].form->elements != result.form->elements) continue;
    norm = std::max(norm, ProductSize(gradient, call.saved[first + 1 - which], multiplications));
  }
  return norm > 0 ? norm : gradient.norm();
}

// Returns the norm that the gradient would have if nothing cancelled.
double GradientNorm(const CallShape& call, const Operand& gradient, const Operand& result) {
  if (call.op.effect == Effect::kProduct) return ProductGradientNorm(call, gradient, result);
  const bool is_sum = result.form->elements < gradient.form->elements;
  if (call.op.effect == Effect::kMoves || call.op.effect == Effect::kAdds)
    return is_sum ? gradient.norm() : 0;
  if (result.form->elements > gradient.form->elements) return 0;
  if (call.saved_result == nullptr || call.saved.empty()) return gradient.norm();
  if (call.op.name == "softmax") return gradient.norm() * call.saved_result->size;
  if (call.op.name == "mul") {
    if (call.saved.size() < 2) return 0;
    const bool is_of_first = call.saved[0].form->elements == result.form->elements &&
                             call.saved[1].form->elements != result.form->elements;
    const double other = is_of_first ? call.saved[1].size
                         : is_sum    ? std::max(call.saved[0].size, call.saved[1].size)
                                     : std::min(call.saved[0].size, call.saved[1].size);
    return gradient.norm() * other;
  }
  if (call.op.effect == Effect::kSingular) return is_sum ? gradient.norm() : 0;
  const bool rescales = !is_sum && call.op.effect == Effect::kScales && call.saved[0].size > 0;
  return gradient.norm() * (rescales ? call.saved_result->size / call.saved[0].size : 1);
}

}  // namespace

double Operand::norm() const { return size * std::sqrt(form->elements); }

double Operand::largest() const {
  const double low = IsMaskLike(*value) || !std::isfinite(value->min) ? 0 : std::abs(value->min);
  return std::max(std::isfinite(value->max) ? std::abs(value->max) : 0, low);
}

double SelectionGain(const Operand& source, const Operand& result) {
  if (!source.is_real() || source.form->elements < result.form->elements) return 1;
  // All of the error may lie in the part that is selected, though the limit's margin covers half.
  const bool is_part = source.form->elements > result.form->elements;
  return Cancellation(source.norm() / (is_part ? 2 : 1), result.norm());
}

double AddendGain(const Operand& addend, const Operand& sum) {
  if (sum.norm() == 0 || addend.size == 0) return 1;
  const double gain =
      addend.size * std::sqrt(std::max(addend.form->elements, sum.form->elements)) / sum.norm();
  // The errors of the terms of a reduction may all have one sign.
  return addend.form->elements > sum.form->elements ? std::max(gain, 1.0) : gain;
}

double InputGain(const CallShape& call, std::size_t index, const Operand& result) {
  const Operand& input = call.inputs[index];
  if (!input.is_real() || !(EpsilonOf(result.form->element) > 0)) return 1;
  if (!call.is_gradient) return ForwardGain(call, index, result);
  const double gain = Cancellation(GradientNorm(call, input, result), result.norm());
  if (call.op.effect == Effect::kSingular) return gain * Singularity(call, call.saved);
  return call.op.effect == Effect::kDampens ? std::sqrt(gain) : gain;
}

double SavedGain(const CallShape& call, const Operand& result) {
  if (call.op.effect == Effect::kMoves || call.op.effect == Effect::kAdds) return 0;
  double gain = 1;
  for (std::size_t i = 0; i < call.inputs.size(); ++i)
    gain = std::max(gain, InputGain(call, i, result));
  if (call.op.effect == Effect::kSteep) return gain * Steepness(call, call.saved);
  // An activation's slope changes over a range of about 1, whatever the size of its input.
  return call.op.effect == Effect::kDampens ? gain * std::max(1.0, call.saved[0].size) : gain;
}

double FlipAllowance(const CallShape& call, const Operand& result, double noise) {
  const bool jumps = call.is_gradient ? call.op.gradient_jumps : call.op.jumps || !result.is_real();
  if (!jumps || noise == 0) return 0;
  double elements = result.form->elements;
  double largest = std::max(result.largest(), result.is_real() ? 0.0 : 1.0);
  for (const Operand& input : call.inputs) {
    elements = std::max(elements, input.form->elements);
    if (call.is_gradient) largest = std::max(largest, input.largest());
  }
  // About the share `noise` of the elements lies near enough to the edge, and one always may.
  const double flips = std::max(2.0, kFlipMargin * noise * elements);
  const double norm = result.norm() > 0 ? result.norm() : largest;
  return std::max(kFlipMargin * std::sqrt(noise),
                  largest * (call.is_gradient ? 2 : std::sqrt(flips)) / norm);
}

}  // namespace tensortap::analysis
