// The kernels that the simulated device really computes.

#pragma once

#include "test/ascend/sim/op.h"

namespace aclsim {

// Fills the shape and elements of the op's one output, by its kernel: add, matmul, conv2d (stride
// 1, no padding) or cast. Sets `overflows` if finite inputs gave a result that is not.
void Compute(Op& op);

}  // namespace aclsim
