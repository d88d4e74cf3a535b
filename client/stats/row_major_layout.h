// Describes a tensor's layout with its axes in logical order, merged wherever memory allows.
#pragma once

#include <cstddef>
#include <cstdint>

#include "client/stats/matrix_copy.h"
#include "client/stats/tensor_view.h"
#include "proto/abi/statistics.h"

namespace tensortap::stats {

// Sees a tensor that has at least one element as a sequence of matrices of one shape.
class RowMajorLayout {
 public:
  explicit RowMajorLayout(const TensorView& tensor);

  [[nodiscard]] std::int64_t rows() const { return axes_[1].size; }
  [[nodiscard]] std::int64_t columns() const { return axes_[0].size; }
  [[nodiscard]] Matrix MatrixAt(std::int64_t number) const;

  // Copies `count` elements, starting with number `first`, to `out`.
  void Copy(std::int64_t first, std::int64_t count, std::byte* out) const;

 private:
  struct Axis {
    std::int64_t size;
    std::int64_t stride;  // The stride is in bytes.
  };

  const std::byte* data_;
  std::int64_t element_size_;
  int axis_count_ = 0;
  // The last axis comes first. Only axis_count_ entries are filled, and there are at least two.
  Axis axes_[kMaxTensorRank];
};

}  // namespace tensortap::stats
