// Tests the factor by which each kind of operator is expected to multiply an error.
#include "tools/analysis/judge/gains.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace tensortap::analysis {
namespace {

using Catch::Matchers::WithinRel;

// Describes a tensor whose elements have the root mean square `size`.
struct Sized {
  // NOLINTNEXTLINE(google-explicit-constructor): a plain number stands for a square matrix.
  Sized(double size, std::vector<std::int64_t> shape = {16, 16}) : size(size) {
    form.kind = Kind::kTensor;
    form.element = ElementType::kFloat32;
    form.shape = std::move(shape);
    for (const std::int64_t length : form.shape) form.elements *= static_cast<double>(length);
    value.SetExtremes(2 * size, -2 * size);
  }

  [[nodiscard]] Operand operand() const { return {0, &value, &form, size}; }

  double size;
  Value value;
  Form form;
};

std::vector<Operand> OperandsOf(const std::vector<Sized>& tensors) {
  std::vector<Operand> operands(tensors.size());
  std::ranges::transform(tensors, operands.begin(), &Sized::operand);
  return operands;
}

double Gain(std::string_view stem, const std::vector<Sized>& inputs, const Sized& result,
            std::size_t index = 0) {
  const Operator op = OperatorOfStem(stem, /*is_module=*/false);
  const std::vector<Operand> operands = OperandsOf(inputs);
  return InputGain({.op = op, .is_gradient = false, .inputs = operands}, index, result.operand());
}

// Holds a backward call that is given a gradient of size 1.
struct Backward {
  Backward(std::string_view stem, std::vector<Sized> forward_inputs)
      : op(OperatorOfStem(stem, /*is_module=*/false)), tensors(std::move(forward_inputs)) {}

  [[nodiscard]] CallShape shape() const {
    return {.op = op, .is_gradient = true, .inputs = inputs, .saved = saved};
  }

  Operator op;
  std::vector<Sized> tensors;
  Sized gradient{1};
  std::vector<Operand> inputs = {gradient.operand()};
  std::vector<Operand> saved = OperandsOf(tensors);
};

TEST_CASE("A sum dilutes a small addend's error, and magnifies it if the terms cancel", "[gains]") {
  CHECK_THAT(Gain("Torch.add", {0.01, 1}, 1), WithinRel(0.01));
  CHECK_THAT(Gain("Torch.add", {0.01, 1}, 1, 1), WithinRel(1.0));
  CHECK_THAT(Gain("Torch.sub", {1, 1}, 0.001), WithinRel(1000.0));
  // The errors of a reduction's terms may all have one sign, so they are never diluted.
  CHECK_THAT(Gain("Torch.sum", {1}, Sized(256, {1})), WithinRel(1.0));
}

TEST_CASE("A product magnifies an error only as far as its terms cancel", "[gains]") {
  // A sum of 16 terms of size 6 with random signs has the size 24.
  CHECK_THAT(Gain("Torch.matmul", {2, 3}, 24), WithinRel(1.0));
  CHECK_THAT(Gain("Torch.matmul", {2, 3}, 96), WithinRel(1.0));
  CHECK_THAT(Gain("Torch.matmul", {2, 3}, 2.4), WithinRel(10.0));
  CHECK_THAT(Gain("Torch.addmm", {0.24, 2, 3}, 24), WithinRel(0.01));
  CHECK_THAT(Gain("Torch.addmm", {0.24, 2, 3}, 24, 1), WithinRel(1.0));
}

TEST_CASE("Scaling passes an error on, whatever the size of the result", "[gains]") {
  CHECK(Gain("Torch.mul", {1}, 0.001) == 1);
  CHECK(Gain("Functional.layer_norm", {1000}, 1) == 1);
}

TEST_CASE("An exponential magnifies an error by the size of its argument", "[gains]") {
  CHECK_THAT(Gain("Torch.softmax", {0.1}, 0.06), WithinRel(1.0));
  CHECK_THAT(Gain("Torch.softmax", {20}, 0.2), WithinRel(20.0));
  CHECK_THAT(Gain("Functional.scaled_dot_product_attention", {3, 4, 1}, 1), WithinRel(12.0));
}

TEST_CASE("A quotient magnifies the error of a divisor that comes near zero", "[gains]") {
  Sized divisor(1);
  divisor.value.SetExtremes(2, 0.25);

  CHECK_THAT(Gain("Torch.div", {1, divisor}, 1, 1), WithinRel(4.0));
  CHECK(Gain("Torch.div", {1, divisor}, 1, 0) == 1);
  CHECK(Gain("Torch.div", {1, 1}, 1, 1) > 4);
}

TEST_CASE("A part may have all of a tensor's error, and a concatenation dilutes it", "[gains]") {
  CHECK(SelectionGain(Sized(1).operand(), Sized(1, {256}).operand()) == 1);
  CHECK(SelectionGain(Sized(1).operand(), Sized(1, {4}).operand()) > 1);
  CHECK_THAT(Gain("Torch.cat", {1, Sized(1, {48, 16})}, Sized(1, {64, 16})), WithinRel(0.5));
}

TEST_CASE("A gradient inherits the forward pass's error only if it depends on it", "[gains]") {
  const Sized result(4);

  CHECK(SavedGain(Backward("Torch.add", {1, 1}).shape(), result.operand()) == 0);
  CHECK_THAT(SavedGain(Backward("Torch.matmul", {1, 1}).shape(), result.operand()), WithinRel(1.0));
  CHECK_THAT(SavedGain(Backward("Torch.exp", {20}).shape(), result.operand()), WithinRel(20.0));
}

TEST_CASE("Only noise at an operator with an edge can flip elements", "[gains]") {
  const Sized result(1);
  const Backward relu("Torch.relu", {1});

  CHECK(FlipAllowance(relu.shape(), result.operand(), 1e-4) >= std::sqrt(1e-4));
  CHECK(FlipAllowance(relu.shape(), result.operand(), 0) == 0);
  CHECK(FlipAllowance(Backward("Torch.tanh", {1}).shape(), result.operand(), 1e-4) == 0);
}

}  // namespace
}  // namespace tensortap::analysis
