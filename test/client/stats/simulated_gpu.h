// Simulates a GPU whose streams run only when they are waited for or told to.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "client/cuda/gpu.h"
#include "test/client/stats/host_kernels.h"

namespace tensortap::testing {

class SimulatedGpu final : public cuda::Gpu {
 public:
  explicit SimulatedGpu(std::uint32_t max_blocks) : max_blocks_(max_blocks) {}

  [[nodiscard]] std::uint32_t max_blocks() const override { return max_blocks_; }
  bool IsCapturing(cuda::Stream stream) override {
    REQUIRE_FALSE(destroyed.contains(stream));
    return capturing.contains(stream);
  }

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
    Queue(stream, [launch] { ReduceOnHost(launch); });
  }

  void Finish(cuda::Stream stream, std::span<cuda::Order> orders) override {
    Queue(stream, [orders] { FinishOnHost(orders); });
  }

  void SketchRows(cuda::Stream stream, const cuda::RowLaunch& launch) override {
    Queue(stream, [launch] { SketchRowsOnHost(launch); });
  }

  void Wait(cuda::Stream stream) override {
    REQUIRE_FALSE(IsCapturing(stream));
    ++waits;
    CatchUp(stream);
  }

  cuda::Event CreateEvent() override { return &events_.emplace_back(); }

  void Record(cuda::Event event, cuda::Stream stream) override {
    REQUIRE_FALSE(IsCapturing(stream));
    *static_cast<cuda::Stream*>(event) = stream;
  }

  void WaitForEvent(cuda::Event event) override {
    ++waits;
    CatchUp(*static_cast<cuda::Stream*>(event));
  }

  void CatchUp(cuda::Stream stream) {
    for (const auto& kernel : std::exchange(queues_[stream], {})) kernel();
  }

  std::set<cuda::Stream> capturing;
  // These streams behave as after cuStreamDestroy. Their work still runs, but their handles must
  // not be used.
  std::set<cuda::Stream> destroyed;
  int allocations = 0;
  int reductions = 0;
  int waits = 0;

 private:
  void Queue(cuda::Stream stream, std::function<void()> kernel) {
    REQUIRE_FALSE(IsCapturing(stream));
    queues_[stream].push_back(std::move(kernel));
  }

  std::uint32_t max_blocks_;
  std::deque<std::vector<cuda::Partial>> partials_;
  std::deque<std::vector<cuda::Order>> orders_;
  std::deque<cuda::Stream> events_;
  std::map<cuda::Stream, std::vector<std::function<void()>>> queues_;
};

}  // namespace tensortap::testing
