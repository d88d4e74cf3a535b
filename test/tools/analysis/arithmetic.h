// Computes the results of synthetic calls. A tensor is a square matrix here, as RandomTensor's is.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>

#include "test/tools/analysis/synthetic_dump.h"

namespace tensortap::synthetic {

inline constexpr std::int64_t kSide = 16;

inline float Norm(std::span<const float> elements) {
  return std::sqrt(std::inner_product(elements.begin(), elements.end(), elements.begin(), 0.0F));
}

inline Tensor Sum(Tensor a, const Tensor& b) {
  std::ranges::transform(a, b, a.begin(), std::plus());
  return a;
}

inline Tensor Product(Tensor a, const Tensor& b) {
  std::ranges::transform(a, b, a.begin(), std::multiplies());
  return a;
}

inline Tensor MatrixProduct(const Tensor& a, const Tensor& b) {
  Tensor result(a.size());
  for (std::size_t at = 0; at < result.size(); ++at) {
    const std::size_t column = at % kSide;
    for (std::size_t term = 0; term < kSide; ++term)
      result[at] += a[at - column + term] * b[(term * kSide) + column];
  }
  return result;
}

inline Tensor Tanh(Tensor tensor) {
  for (float& element : tensor) element = std::tanh(element);
  return tensor;
}

inline Tensor Softmax(Tensor tensor) {
  for (auto first = tensor.begin(); first != tensor.end(); first += kSide) {
    const std::span row(first, kSide);
    const float largest = std::ranges::max(row);
    for (float& element : row) element = std::exp(element - largest);
    const float total = std::accumulate(row.begin(), row.end(), 0.0F);
    for (float& element : row) element /= total;
  }
  return tensor;
}

inline Tensor RmsNorm(Tensor tensor) {
  for (auto first = tensor.begin(); first != tensor.end(); first += kSide) {
    const std::span row(first, kSide);
    const float size = std::hypot(Norm(row) / std::sqrt(float{kSide}), 1e-3F);
    for (float& element : row) element /= size;
  }
  return tensor;
}

// Changes each element by a random share of itself, so that the tensor gets about this error.
inline Tensor Perturbed(const Tensor& tensor, float error, std::uint32_t seed) {
  // Mixing the seed keeps the changes independent of the RandomTensor with the same seed.
  return Sum(tensor,
             Product(Scaled(RandomTensor(~seed), error * std::numbers::sqrt3_v<float>), tensor));
}

}  // namespace tensortap::synthetic
