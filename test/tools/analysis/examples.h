// Holds the small programs that several tests record.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <random>

#include "absl/strings/str_cat.h"
#include "test/tools/analysis/synthetic_step.h"

namespace tensortap::synthetic {

inline constexpr std::size_t kChainLength = 8;
inline constexpr std::uint32_t kSeeds = 40;

// Changes the output of the call with the given index, before later calls read it.
using Fault = std::function<void(std::size_t call, Tensor& output)>;

inline Fault ScaleAt(std::size_t faulty, float factor) {
  return [=](std::size_t call, Tensor& output) {
    if (call == faulty) output = Scaled(output, factor);
  };
}

inline Fault SetElementAt(std::size_t faulty, float value) {
  return [=](std::size_t call, Tensor& output) {
    if (call == faulty) output[7] = value;
  };
}

// Runs a random chain of multiplications and additions, in which each call reads the one before.
inline Records Chain(std::uint32_t seed, const Fault& fault = {}) {
  std::mt19937 random(seed);
  Records records;
  Tensor tensor = RandomTensor(seed);
  for (std::size_t call = 0; call < kChainLength; ++call) {
    const bool adds = random() % 2 == 0;
    const float scalar = 0.55F + (static_cast<float>(random() % 10) / 10);
    const Tensor input = tensor;
    for (float& element : tensor) element = adds ? element + scalar : element * scalar;
    if (fault) fault(call, tensor);
    records.push_back({absl::StrCat(adds ? "Tensor.add." : "Tensor.mul.", call, ".forward"), input,
                       tensor, scalar});
  }
  return records;
}

inline const Tensor kFine = {1, 2};
inline const Tensor kOther = {3, 4};
inline const Tensor kNan = {1, NAN};
inline const Tensor kInf = {1, INFINITY};

// Returns a step whose forward pass has recorded edges and is finite.
inline Step Forward() {
  Step step;
  step.Call("Torch.relu.0.forward", {Described(kFine)}, {Described(kFine)})
      .Call("Torch.sqrt.0.forward", {Described(kFine, From("Torch.relu.0.forward"))},
            {Described(kOther)})
      .Loss(7);
  return step;
}

inline Step WithForeachUpdate(const Tensor& new_weight) {
  Step step = Forward();
  step.BeginUpdate()
      .Call("Op.Torch._foreach_add_.0.forward", {Described(kFine)}, {Described(new_weight)},
            R"("parent":"optimizer")")
      .Parameter("a.0", kOther, kFine, kOther)
      .Parameter("b.0", kFine, kFine, new_weight)
      .EndUpdate();
  return step;
}

}  // namespace tensortap::synthetic
