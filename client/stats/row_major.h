// Gives a tensor's elements in row-major logical order, whatever its strides.
#pragma once

#include <cstdint>

#include "client/stats/tensor_view.h"

namespace tensortap {

// Returns whether the bytes at `tensor.data` already are in that order.
bool IsRowMajor(const TensorView& tensor);

// Copies `count` elements, starting with number `first`, to `out`.
void CopyRowMajor(const TensorView& tensor, std::int64_t first, std::int64_t count, void* out);

}  // namespace tensortap
