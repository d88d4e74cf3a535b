// These are the GPU's entry points. Clang compiles them to PTX without CUDA's headers or libraries.
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numbers>

// Every function is inlined, because a real call would put its arguments in local memory.
#pragma clang force_cuda_host_device begin
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#include "client/cuda/row_work.h"
#include "client/cuda/thread_work.h"
#pragma clang attribute pop
#pragma clang force_cuda_host_device end

namespace tensortap::cuda {
namespace {

// Every thread of the block calls this function, and `fill` adds to that thread's column.
template <typename Fill>
__attribute__((device, always_inline)) void SumOverBlock(Partial& total, Fill fill) {
  __attribute__((shared)) BlockSums sums;
  const unsigned thread = __nvvm_read_ptx_sreg_tid_x();
  sums.Clear(thread);
  fill(thread, sums);
  __syncthreads();
  sums.Fold(thread);
  __syncthreads();
  sums.Total(thread, total);
}

// A launch with both kinds of job runs both kernels, and each leaves the other's blocks alone.
template <bool kIsWeight>
__attribute__((device, always_inline)) void ReduceJobs(const Launch& launch) {
  const unsigned block = __nvvm_read_ptx_sreg_ctaid_x();
  if (launch.jobs[JobOf(launch, block)].is_weight != kIsWeight) return;
  SumOverBlock(launch.partials[block],
               [&](unsigned thread, BlockSums& sums) __attribute__((always_inline)) {
                 DoThreadsShare<kIsWeight>(launch, block, thread, sums);
               });
}

}  // namespace

extern "C" __attribute__((global, launch_bounds(kBlockThreads, kBlocksPerProcessor))) void
tensortap_reduce(const __attribute__((grid_constant)) Launch launch) {
  ReduceJobs<false>(launch);
}

// Weights need more registers, so half as many of their blocks run at once.
extern "C" __attribute__((global, launch_bounds(kBlockThreads, kBlocksPerProcessor / 2))) void
tensortap_weight_reduce(const __attribute__((grid_constant)) Launch launch) {
  ReduceJobs<true>(launch);
}

extern "C" __attribute__((global, launch_bounds(kBlockThreads))) void tensortap_finish(
    Order* orders) {
  __attribute__((shared)) Partial total;
  Order& order = orders[__nvvm_read_ptx_sreg_ctaid_x()];
  SumOverBlock(total, [&](unsigned thread, BlockSums& sums) __attribute__((always_inline)) {
    sums.AddPartials(thread, order.partials, order.partial_count);
  });
  __syncthreads();
  if (__nvvm_read_ptx_sreg_tid_x() != 0) return;
  order.statistics = StatisticsOf(total, order.type, order.element_count);
  order.checksum = total.fields[kChecksum];
  __nvvm_membar_sys();
  *static_cast<volatile std::uint32_t*>(&order.done) = 1;
}

extern "C" __attribute__((global, launch_bounds(kBlockThreads))) void tensortap_sketch_rows(
    const __attribute__((grid_constant)) RowLaunch launch) {
  __attribute__((shared)) RowBlockSums sums;
  const unsigned row = __nvvm_read_ptx_sreg_ctaid_x();
  const unsigned thread = __nvvm_read_ptx_sreg_tid_x();
  sums.Fill(launch, row, thread);
  __syncthreads();
  sums.Fold(launch, row, thread);
  __syncthreads();
  if (thread == 0) sums.Total(launch, row);
}

}  // namespace tensortap::cuda
