#ifndef TENSORTAP_CLIENT_STATS_TENSOR_VIEW_H_
#define TENSORTAP_CLIENT_STATS_TENSOR_VIEW_H_

#include <cstdint>

#include "proto/abi/statistics.h"

namespace tensortap {

// Host memory seen as a tensor. It owns nothing.
struct TensorView {
  const void* data = nullptr;  // The element whose indices are all 0. Any alignment.
  ElementType type = ElementType::kUnknown;
  int rank = 0;  // At most kMaxTensorRank.
  const std::int64_t* shape = nullptr;
  const std::int64_t* strides = nullptr;  // In elements; may be zero or negative.
  // For a shard, the index of its first element in the whole tensor. Null means all zeros.
  const std::int64_t* origin = nullptr;

  [[nodiscard]] std::int64_t ElementCount() const {
    std::int64_t count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= shape[axis];
    return count;
  }
};

}  // namespace tensortap

#endif  // TENSORTAP_CLIENT_STATS_TENSOR_VIEW_H_
