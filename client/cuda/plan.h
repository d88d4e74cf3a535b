// Decides how the GPU's threads share a tensor.
#pragma once

#include <cstdint>

#include "client/cuda/launch.h"
#include "client/stats/tensor_view.h"

namespace tensortap::cuda {

// `tensor.data` must be an address on the device, and the tensor must have elements. `max_blocks`
// is how many blocks the GPU runs at once. Returns false if the kernel can't take the tensor,
// because it has over kMaxAxes axes of several elements or isn't aligned to its element size.
bool PlanJob(const TensorView& tensor, std::uint32_t max_blocks, Job& job, bool is_weight = false);

std::int64_t ElementCount(const Job& job);

// Returns whether the two jobs read the same elements with the same signs, for the same results.
bool AreSame(const Job& a, const Job& b);

}  // namespace tensortap::cuda
