#include "client/cuda/reducer.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <iterator>
#include <utility>

#include "client/cuda/plan.h"
#include "client/stats/small_floats.h"

namespace tensortap::cuda {
namespace {

constexpr std::size_t kPagesPerAllocation = 32;
// A lane has room for this many of the largest tensors. With an H100's 528 blocks, their Partials
// take 7 MB.
constexpr std::size_t kTensorsPerLane = 64;
static_assert(kTensorsPerLane >= kMaxJobs);

bool IsDone(Order& order) {
  return std::atomic_ref(order.done).load(std::memory_order_acquire) != 0;
}

Launch LaunchOf(std::span<const Job* const> jobs) {
  Launch launch;
  launch.job_count = static_cast<std::uint32_t>(jobs.size());
  std::uint32_t blocks = 0;
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    launch.jobs[index] = *jobs[index];
    launch.block_ends[index] = blocks += jobs[index]->blocks;
  }
  return launch;
}

std::uint32_t BlocksOf(const Launch& launch) { return launch.block_ends[launch.job_count - 1]; }

Order OrderFor(const Launch& launch, std::size_t index) {
  const Job& job = launch.jobs[index];
  return {.partials = launch.partials + (launch.block_ends[index] - job.blocks),
          .partial_count = job.blocks,
          .type = job.type,
          .element_count = ElementCount(job) * stats::ValuesPerElement(job.type),
          .statistics = {},
          .checksum = 0,
          .done = 0};
}

}  // namespace

const Statistics* Result::Peek() const { return IsDone(*order_) ? &order_->statistics : nullptr; }

void Reducer::NoteLasting(Stream stream) {
  const std::lock_guard lock(mutex_);
  lasting_streams_.push_back(stream);
}

void Reducer::Reduce(Stream stream, std::span<const Job* const> jobs, std::span<Result> results) {
  Launch launch = LaunchOf(jobs);
  const std::lock_guard lock(mutex_);
  Lane& lane = LaneFor(stream);
  if (lane.partials_used + BlocksOf(launch) > lane.partials.size() ||
      lane.orders_used + jobs.size() > kOrdersPerPage) {
    // Results are passed on in order, so a quiet stream must not hold the rest up.
    FinishPage(lane);
    FinishPages();
  }
  launch.partials = &lane.partials[lane.partials_used];
  gpu_->Reduce(stream, launch);
  lane.partials_used += BlocksOf(launch);
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    results[index] = Place(lane, OrderFor(launch, index));
  }
  if (!lane.stream_lasts) FinishOrders(lane);
}

void Reducer::Capture(Stream stream, std::span<const Job* const> jobs, GraphSums& graph) {
  Launch launch = LaunchOf(jobs);
  const std::lock_guard lock(mutex_);
  if (graph.unused_.size() < BlocksOf(launch)) {
    graph.unused_ = graph.memory_.emplace_back(TakePartials());
  }
  launch.partials = graph.unused_.data();
  gpu_->Reduce(stream, launch);
  graph.unused_ = graph.unused_.subspan(BlocksOf(launch));
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    graph.orders_.push_back(OrderFor(launch, index));
  }
}

// All of the graph's jobs are finished at once, since the next replay overwrites their sums.
std::vector<Result> Reducer::FinishReplay(Stream stream, const GraphSums& graph) {
  std::vector<Result> results;
  results.reserve(graph.orders_.size());
  const std::lock_guard lock(mutex_);
  Lane& lane = LaneFor(stream);
  for (const Order& order : graph.orders_) {
    if (lane.orders_used == kOrdersPerPage) FinishPage(lane);
    results.push_back(Place(lane, order));
  }
  FinishPage(lane);
  return results;
}

void Reducer::Retire(GraphSums graph) {
  const std::lock_guard lock(retired_mutex_);
  std::ranges::move(graph.memory_, std::back_inserter(retired_partials_));
}

void Reducer::Wait() {
  const std::lock_guard lock(mutex_);
  FinishPages();
  for (Lane& lane : lanes_) {
    if (!lane.in_use || (lane.stream_lasts && gpu_->IsCapturing(lane.stream))) continue;
    lane.stream_lasts ? gpu_->Wait(lane.stream) : gpu_->WaitForEvent(lane.last_work);
    lane.in_use = false;
  }
  if (std::ranges::none_of(lanes_, &Lane::in_use)) {
    const std::lock_guard retired_lock(retired_mutex_);
    std::ranges::move(std::exchange(retired_partials_, {}), std::back_inserter(spare_partials_));
  }
}

Reducer::Lane& Reducer::LaneFor(Stream stream) {
  auto lane = std::ranges::find_if(
      lanes_, [&](const Lane& each) { return each.in_use && each.stream == stream; });
  if (lane != lanes_.end()) return *lane;
  lane = std::ranges::find(lanes_, false, &Lane::in_use);
  if (lane == lanes_.end()) {
    const std::span<Partial> partials = TakePartials();
    lane = lanes_.emplace(lane);
    lane->partials = partials;
  }
  lane->stream = stream;
  lane->stream_lasts = stream == nullptr || std::ranges::count(lasting_streams_, stream) != 0;
  if (!lane->stream_lasts && lane->last_work == nullptr) lane->last_work = gpu_->CreateEvent();
  lane->in_use = true;
  return *lane;
}

std::span<Partial> Reducer::TakePartials() {
  if (spare_partials_.empty()) return gpu_->AllocatePartials(kTensorsPerLane * gpu_->max_blocks());
  const std::span<Partial> partials = spare_partials_.back();
  spare_partials_.pop_back();
  return partials;
}

Result Reducer::Place(Lane& lane, const Order& order) {
  if (lane.page == nullptr) lane.page = TakePage();
  Order& placed = (*lane.page)[lane.orders_used++];
  placed = order;
  return Result({lane.page, &placed});
}

Reducer::Page Reducer::TakePage() {
  const auto spent = std::ranges::find_if(finished_pages_, [](const Page& page) {
    return page.use_count() == 1 && std::ranges::all_of(*page, IsDone);
  });
  if (spent != finished_pages_.end()) {
    Page page = std::move(*spent);
    finished_pages_.erase(spent);
    *page = {page->data(), kOrdersPerPage};
    return page;
  }
  if (fresh_pages_.empty()) {
    const std::span<Order> orders = gpu_->AllocateOrders(kPagesPerAllocation * kOrdersPerPage);
    for (std::size_t first = 0; first < orders.size(); first += kOrdersPerPage) {
      fresh_pages_.push_back(std::make_shared<std::span<Order>>(&orders[first], kOrdersPerPage));
    }
  }
  Page page = std::move(fresh_pages_.back());
  fresh_pages_.pop_back();
  return page;
}

void Reducer::FinishOrders(Lane& lane) {
  if (lane.orders_finished == lane.orders_used) return;
  gpu_->Finish(lane.stream, lane.page->first(lane.orders_used).subspan(lane.orders_finished));
  lane.orders_finished = lane.orders_used;
  lane.partials_used = 0;
  if (!lane.stream_lasts) gpu_->Record(lane.last_work, lane.stream);
}

void Reducer::FinishPage(Lane& lane) {
  if (lane.orders_used == 0) return;
  FinishOrders(lane);
  *lane.page = lane.page->first(lane.orders_used);
  finished_pages_.push_back(std::move(lane.page));
  lane.orders_used = lane.orders_finished = 0;
}

void Reducer::FinishPages() {
  for (Lane& lane : lanes_) {
    if (lane.stream_lasts && lane.orders_used != 0 && !gpu_->IsCapturing(lane.stream))
      FinishPage(lane);
  }
}

}  // namespace tensortap::cuda
