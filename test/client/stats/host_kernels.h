// Runs the CUDA kernels' own arithmetic on the host, one thread at a time.
#pragma once

#include <span>

#include "client/cuda/launch.h"

namespace tensortap::testing {

void ReduceOnHost(const cuda::Launch& launch);
void FinishOnHost(std::span<cuda::Order> orders);
void SketchRowsOnHost(const cuda::RowLaunch& launch);

}  // namespace tensortap::testing
