// Runs the CUDA kernels' own arithmetic on the host, thread by thread, and only when it is waited
// for or told to.
#ifndef TENSORTAP_TEST_CLIENT_STATS_SIMULATED_GPU_H_
#define TENSORTAP_TEST_CLIENT_STATS_SIMULATED_GPU_H_

#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "client/cuda/gpu.h"
#include "client/cuda/thread_work.h"

namespace tensortap::testing {

class SimulatedGpu final : public cuda::Gpu {
 public:
  explicit SimulatedGpu(std::uint32_t max_blocks) : max_blocks_(max_blocks) {}

  [[nodiscard]] std::uint32_t max_blocks() const override { return max_blocks_; }
  bool IsCapturing(cuda::Stream stream) override { return capturing.contains(stream); }

  std::span<cuda::Partial> AllocatePartials(std::size_t count) override {
    ++allocations;
    return partials_.emplace_back(count);
  }

  std::span<cuda::Order> AllocateOrders(std::size_t count) override {
    ++allocations;
    return orders_.emplace_back(count);
  }

  void Reduce(cuda::Stream stream, const cuda::Launch& launch) override {
    ++reductions;
    Queue(stream, [this, launch] {
      for (unsigned block = 0; block < launch.block_ends[launch.job_count - 1]; ++block) {
        launch.partials[block] =
            RunBlock([&](unsigned thread) { DoThreadsShare(launch, block, thread, *sums_); });
      }
    });
  }

  void Finish(cuda::Stream stream, std::span<cuda::Order> orders) override {
    Queue(stream, [this, orders] {
      for (cuda::Order& order : orders) {
        const cuda::Partial total = RunBlock([&](unsigned thread) {
          sums_->AddPartials(thread, order.partials, order.partial_count);
        });
        order.statistics = StatisticsOf(total, order.type, order.element_count);
        order.done = 1;
      }
    });
  }

  void Wait(cuda::Stream stream) override {
    REQUIRE_FALSE(IsCapturing(stream));
    ++waits;
    CatchUp(stream);
  }

  void CatchUp(cuda::Stream stream) {
    for (const auto& kernel : std::exchange(queues_[stream], {})) kernel();
  }

  std::set<cuda::Stream> capturing;
  int allocations = 0;
  int reductions = 0;
  int waits = 0;

 private:
  void Queue(cuda::Stream stream, std::function<void()> kernel) {
    REQUIRE_FALSE(IsCapturing(stream));
    queues_[stream].push_back(std::move(kernel));
  }

  cuda::Partial RunBlock(const std::function<void(unsigned)>& fill) {
    cuda::Partial total{};
    for (unsigned thread = 0; thread < cuda::kBlockThreads; ++thread) {
      sums_->Clear(thread);
      fill(thread);
    }
    for (unsigned thread = 0; thread < cuda::kBlockThreads; ++thread) sums_->Fold(thread);
    for (unsigned thread = 0; thread < cuda::kBlockThreads; ++thread) sums_->Total(thread, total);
    return total;
  }

  std::uint32_t max_blocks_;
  std::unique_ptr<cuda::BlockSums> sums_ = std::make_unique<cuda::BlockSums>();
  std::deque<std::vector<cuda::Partial>> partials_;
  std::deque<std::vector<cuda::Order>> orders_;
  std::map<cuda::Stream, std::vector<std::function<void()>>> queues_;
};

}  // namespace tensortap::testing

#endif  // TENSORTAP_TEST_CLIENT_STATS_SIMULATED_GPU_H_
