// Cuts a large tensor of floats into parts that threads can share. The cuts depend on the tensor
// alone, so its statistics have the same bits with any number of threads.
#pragma once

#include <cstdint>
#include <span>

#include "client/stats/tensor_view.h"
#include "proto/abi/statistics.h"

namespace tensortap::stats {

class Parts {
 public:
  static constexpr int kMax = 64;

  // Borrows `tensor`, which must have elements.
  explicit Parts(const TensorView& tensor);

  [[nodiscard]] int count() const { return count_; }

  struct Storage {
    std::int64_t shape[kMaxTensorRank];
    std::int64_t origin[kMaxTensorRank];
  };
  // The view points into `storage`.
  [[nodiscard]] TensorView At(int part, Storage& storage) const;

  // Returns whether the parts' elements, one part after another, are the tensor's in row-major
  // order.
  [[nodiscard]] bool AreInOrder() const;
  [[nodiscard]] std::int64_t ElementsAfter(int part) const;

  [[nodiscard]] Statistics Join(std::span<const Statistics> of_parts) const;

 private:
  [[nodiscard]] std::int64_t LengthOf(int part) const;

  const TensorView& tensor_;
  int count_ = 1;
  int axis_ = 0;
  std::int64_t length_ = 0;  // Every part but the last has this length along axis_.
};

}  // namespace tensortap::stats
