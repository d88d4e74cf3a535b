#include "test/client/stats/host_kernels.h"

#include "client/cuda/row_work.h"
#include "client/cuda/thread_work.h"

namespace tensortap::testing {
namespace {

template <typename Fill>
cuda::Partial RunBlock(Fill fill) {
  cuda::BlockSums sums;
  cuda::Partial total{};
  for (unsigned thread = 0; thread < cuda::kBlockThreads; ++thread) {
    sums.Clear(thread);
    fill(thread, sums);
  }
  for (unsigned thread = 0; thread < cuda::kBlockThreads; ++thread) sums.Fold(thread);
  for (unsigned thread = 0; thread < cuda::kBlockThreads; ++thread) sums.Total(thread, total);
  return total;
}

}  // namespace

void ReduceOnHost(const cuda::Launch& launch) {
  for (unsigned block = 0; block < launch.block_ends[launch.job_count - 1]; ++block) {
    launch.partials[block] = RunBlock([&](unsigned thread, cuda::BlockSums& sums) {
      launch.jobs[JobOf(launch, block)].is_weight
          ? cuda::DoThreadsShare<true>(launch, block, thread, sums)
          : cuda::DoThreadsShare<false>(launch, block, thread, sums);
    });
  }
}

void FinishOnHost(std::span<cuda::Order> orders) {
  for (cuda::Order& order : orders) {
    const cuda::Partial total = RunBlock([&](unsigned thread, cuda::BlockSums& sums) {
      sums.AddPartials(thread, order.partials, order.partial_count);
    });
    order.statistics = StatisticsOf(total, order.type, order.element_count);
    order.checksum = total.fields[cuda::kChecksum];
    order.done = 1;
  }
}

void SketchRowsOnHost(const cuda::RowLaunch& launch) {
  for (unsigned row = 0; row < launch.view.rows(); ++row) {
    cuda::RowBlockSums sums{};
    for (unsigned thread = 0; thread < cuda::kBlockThreads; ++thread)
      sums.Fill(launch, row, thread);
    for (unsigned thread = 0; thread < cuda::kBlockThreads; ++thread)
      sums.Fold(launch, row, thread);
    sums.Total(launch, row);
  }
}

}  // namespace tensortap::testing
