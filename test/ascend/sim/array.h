// The three NumPy operations from which every layout is built.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "test/ascend/sim/op.h"

namespace aclsim {

int64_t ElementCount(const Shape& shape);

// Row-major elements of any width. Throws std::invalid_argument when sizes don't fit.
class Array {
 public:
  Array(Shape shape, int64_t element_bytes, std::string bytes, char padding);

  Array Reshape(Shape shape) const;
  Array Transpose(const std::vector<int>& axes) const;
  // Pads or crops each axis at its end.
  Array Resize(const Shape& shape) const;

  const Shape& shape() const { return shape_; }
  const std::string& bytes() const { return bytes_; }

 private:
  // A `shape` of padding, whose corner `extent` is read from this array at `strides`.
  Array Gather(const Shape& shape, const Shape& extent, const Shape& strides) const;

  Shape shape_;
  int64_t element_bytes_;
  std::string bytes_;
  char padding_;
};

}  // namespace aclsim
