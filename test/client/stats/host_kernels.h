// Runs the CUDA kernels' own arithmetic on the host, one thread at a time.
#ifndef TENSORTAP_TEST_CLIENT_STATS_HOST_KERNELS_H_
#define TENSORTAP_TEST_CLIENT_STATS_HOST_KERNELS_H_

#include <span>

#include "client/cuda/launch.h"

namespace tensortap::testing {

void ReduceOnHost(const cuda::Launch& launch);
void FinishOnHost(std::span<cuda::Order> orders);

}  // namespace tensortap::testing

#endif  // TENSORTAP_TEST_CLIENT_STATS_HOST_KERNELS_H_
