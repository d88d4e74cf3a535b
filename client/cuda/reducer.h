// Queues tensors' reductions on a GPU's streams, and hands out their results as they arrive.
//
// Results are finished a page at a time, straight into host memory, so only Wait waits for the GPU.
// Memory is allocated only until there is enough for the work that is in flight.
//
// A program may destroy a stream of its own as soon as it has queued its work. So a stream is used
// only during the call that names it, unless it is known to last.
//
// Threading: any thread may call a Reducer. Launching blocks while the driver's queue is full.
// Failure: the driver's errors are thrown as std::runtime_error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "client/cuda/gpu.h"
#include "client/cuda/launch.h"
#include "proto/abi/statistics.h"

namespace tensortap::cuda {

// A Result is a handle to statistics that the GPU will deliver. It must not outlive its Reducer.
class Result {
 public:
  Result() = default;
  explicit Result(std::shared_ptr<Order> order) : order_(std::move(order)) {}

  [[nodiscard]] bool empty() const { return order_ == nullptr; }
  // Returns null until the statistics have arrived.
  [[nodiscard]] const Statistics* Peek() const;
  // Returns a weight's checksum. Call it only once the statistics have arrived.
  [[nodiscard]] std::uint64_t checksum() const { return order_->checksum; }

 private:
  std::shared_ptr<Order> order_;  // Keeps its page from being used again.
};

// Holds the partial sums that the launches in one CUDA graph leave each time the graph is replayed.
class GraphSums {
 public:
  [[nodiscard]] std::size_t job_count() const { return orders_.size(); }

 private:
  friend class Reducer;

  std::vector<Order> orders_;
  std::vector<std::span<Partial>> memory_;
  std::span<Partial> unused_;
};

class Reducer {
 public:
  static constexpr std::size_t kOrdersPerPage = 128;

  explicit Reducer(std::unique_ptr<Gpu> gpu) : gpu_(std::move(gpu)) {}

  [[nodiscard]] Gpu& gpu() const { return *gpu_; }

  // Says that `stream` is never destroyed, as the default stream isn't. Its results are then
  // finished many at a time, which saves two calls to the driver for each launch.
  void NoteLasting(Stream stream);

  // Makes one launch for up to kMaxJobs jobs, each of which gets a result.
  void Reduce(Stream stream, std::span<const Job* const> jobs, std::span<Result> results);

  // Makes the same launch as Reduce, on a stream that is being captured. The jobs are appended to
  // `graph`.
  void Capture(Stream stream, std::span<const Job* const> jobs, GraphSums& graph);
  // Call it right after each replay, with the replay's stream. Each job gets a result.
  std::vector<Result> FinishReplay(Stream stream, const GraphSums& graph);
  // Gives up a graph that won't be replayed again. Its memory is reused after the next Wait.
  void Retire(GraphSums graph);

  // Afterwards every result has arrived, except those of a stream that is being captured.
  void Wait();

 private:
  using Page = std::shared_ptr<std::span<Order>>;

  // Holds the memory that one stream works with. The stream runs its work in order, which keeps a
  // Partial from being overwritten before it is finished.
  struct Lane {
    Stream stream = nullptr;
    bool in_use = false;
    bool stream_lasts = false;
    Event last_work = nullptr;  // This is used for a stream that may be destroyed.
    std::span<Partial> partials;
    std::size_t partials_used = 0;
    Page page;
    std::size_t orders_used = 0;
    std::size_t orders_finished = 0;
  };

  Lane& LaneFor(Stream stream);
  std::span<Partial> TakePartials();
  Result Place(Lane& lane, const Order& order);
  Page TakePage();
  void FinishOrders(Lane& lane);
  void FinishPage(Lane& lane);
  void FinishPages();

  const std::unique_ptr<Gpu> gpu_;
  std::mutex mutex_;
  std::vector<Lane> lanes_;
  std::vector<Stream> lasting_streams_;
  std::vector<std::span<Partial>> spare_partials_;
  std::mutex retired_mutex_;  // This mutex is separate, so that Retire never waits for the GPU.
  std::vector<std::span<Partial>> retired_partials_;
  std::vector<Page> fresh_pages_;
  // The oldest page is first. Each page spans only the orders that it was given.
  std::deque<Page> finished_pages_;
};

}  // namespace tensortap::cuda
