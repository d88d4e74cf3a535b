// Puts a tensor's elements in the order in which the device keeps them.

#pragma once

#include <string>

#include "test/ascend/sim/op.h"

namespace aclsim {

struct StoredTensor {
  Shape shape;  // Both are of the whole tensor.
  Shape original_shape;
  std::string block;  // The payload is this, Tensor::repeat times.
};

// A format without tiles, or an unknown one, is stored as it is.
StoredTensor Store(const Tensor& tensor, char padding);

// The format that a framework sees in place of `format`.
int BaseFormat(int format);

}  // namespace aclsim
