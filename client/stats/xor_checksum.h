#pragma once

#include <cstdint>

#include "client/stats/tensor_view.h"

namespace tensortap {

// Returns the XOR of the elements' bytes, taken in row-major order as 64-bit words. The last word
// is filled up with zeros.
std::uint64_t ComputeXor(const TensorView& tensor);

}  // namespace tensortap
