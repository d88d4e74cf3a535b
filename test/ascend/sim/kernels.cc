#include "test/ascend/sim/kernels.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "test/ascend/sim/array.h"
#include "test/ascend/sim/elements.h"

namespace aclsim {
namespace {

struct Operand {
  Shape shape;
  std::vector<double> values;
};

void Require(bool condition, const char* problem) {
  if (!condition) throw std::invalid_argument(problem);
}

Operand OperandOf(const Tensor& tensor) {
  const auto values = ValuesOf(tensor);
  Require(values && tensor.repeat == 1, "kernels can't read this tensor");
  return {tensor.shape, *values};
}

Operand Zeros(const Shape& shape) { return {shape, std::vector<double>(ElementCount(shape))}; }

bool IsFinite(const Operand& operand) {
  return std::ranges::all_of(operand.values, [](double value) { return std::isfinite(value); });
}

Operand Add(Operand a, const Operand& b) {
  Require(a.shape == b.shape, "add needs equal shapes");
  for (size_t i = 0; i < a.values.size(); ++i) a.values[i] += b.values[i];
  return a;
}

Operand Matmul(const Operand& a, const Operand& b) {
  Require(a.shape.size() == 2 && b.shape.size() == 2 && a.shape[1] == b.shape[0],
          "matmul needs (m, k) and (k, n)");
  const int64_t depth = a.shape[1];
  const int64_t columns = b.shape[1];
  Operand product = Zeros({a.shape[0], columns});
  for (int64_t i = 0; i < std::ssize(product.values); ++i) {
    for (int64_t k = 0; k < depth; ++k) {
      product.values[i] += a.values[i / columns * depth + k] * b.values[k * columns + i % columns];
    }
  }
  return product;
}

Operand Convolve(const Operand& image, const Operand& filters) {
  const Shape& x = image.shape;
  const Shape& w = filters.shape;
  Require(x.size() == 4 && w.size() == 4 && x[1] == w[1] && x[2] >= w[2] && x[3] >= w[3],
          "conv2d needs (n, c, h, w) and a filter (m, c, r, s) that fits in it");
  const int64_t height = x[2] - w[2] + 1;
  const int64_t width = x[3] - w[3] + 1;
  const int64_t taps = w[1] * w[2] * w[3];
  Operand result = Zeros({x[0], w[0], height, width});
  for (int64_t i = 0; i < std::ssize(result.values); ++i) {
    const int64_t sample = i / (width * height * w[0]);
    const int64_t filter = i / (width * height) % w[0];
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t channel = tap / (w[2] * w[3]);
      const int64_t row = i / width % height + tap / w[3] % w[2];
      const int64_t column = i % width + tap % w[3];
      result.values[i] += image.values[((sample * x[1] + channel) * x[2] + row) * x[3] + column] *
                          filters.values[filter * taps + tap];
    }
  }
  return result;
}

Operand Run(const std::string& kernel, const std::vector<Operand>& inputs) {
  if (kernel == "cast") return inputs.at(0);
  if (kernel == "add") return Add(inputs.at(0), inputs.at(1));
  if (kernel == "matmul") return Matmul(inputs.at(0), inputs.at(1));
  if (kernel == "conv2d") return Convolve(inputs.at(0), inputs.at(1));
  throw std::invalid_argument("there is no kernel " + kernel);
}

}  // namespace

void Compute(Op& op) {
  std::vector<Operand> inputs(op.inputs.size());
  std::ranges::transform(op.inputs, inputs.begin(), OperandOf);
  const Operand result = Run(op.kernel, inputs);
  Tensor& output = op.outputs.at(0);
  output.shape = result.shape;
  SetValues(output, result.values);
  op.overflows |= std::ranges::all_of(inputs, IsFinite) && !IsFinite(OperandOf(output));
}

}  // namespace aclsim
