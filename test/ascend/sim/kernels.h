// The kernels that the simulated device really computes.

#ifndef TENSORTAP_TEST_ASCEND_SIM_KERNELS_H_
#define TENSORTAP_TEST_ASCEND_SIM_KERNELS_H_

#include "test/ascend/sim/op.h"

namespace aclsim {

// Fills the shape and elements of the op's one output, by its kernel: add, matmul, conv2d (stride
// 1, no padding) or cast. Sets `overflows` if finite inputs gave a result that is not.
void Compute(Op& op);

}  // namespace aclsim

#endif  // TENSORTAP_TEST_ASCEND_SIM_KERNELS_H_
