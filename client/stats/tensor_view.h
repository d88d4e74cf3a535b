#pragma once

#include <cstdint>

#include "proto/abi/statistics.h"

namespace tensortap {

// A TensorView describes host memory as a tensor. It owns nothing.
struct TensorView {
  // This is the element whose indices are all 0. It may have any alignment.
  const void* data = nullptr;
  ElementType type = ElementType::kUnknown;
  int rank = 0;  // The rank is at most kMaxTensorRank.
  const std::int64_t* shape = nullptr;
  // Strides are counted in elements, and may be zero or negative.
  const std::int64_t* strides = nullptr;
  // For a shard, this is the index of its first element in the whole tensor. Null means all zeros.
  const std::int64_t* origin = nullptr;

  [[nodiscard]] std::int64_t ElementCount() const {
    std::int64_t count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= shape[axis];
    return count;
  }
};

}  // namespace tensortap
