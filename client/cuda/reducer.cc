#include "client/cuda/reducer.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <utility>

#include "client/cuda/plan.h"

namespace tensortap::cuda {
namespace {

constexpr std::size_t kPagesPerAllocation = 32;
// Of the largest tensors. With an H100's 528 blocks, their Partials take 7 MB.
constexpr std::size_t kTensorsPerLane = 64;
static_assert(kTensorsPerLane >= kMaxJobs);

bool IsDone(Order& order) {
  return std::atomic_ref(order.done).load(std::memory_order_acquire) != 0;
}

}  // namespace

const Statistics* Result::Peek() const { return IsDone(*order_) ? &order_->statistics : nullptr; }

void Reducer::Reduce(Stream stream, std::span<const Job* const> jobs, std::span<Result> results) {
  Launch launch;
  launch.job_count = static_cast<std::uint32_t>(jobs.size());
  std::uint32_t blocks = 0;
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    launch.jobs[index] = *jobs[index];
    launch.block_ends[index] = blocks += jobs[index]->blocks;
  }

  const std::lock_guard lock(mutex_);
  Lane& lane = LaneFor(stream);
  if (lane.partials_used + blocks > lane.partials.size() ||
      lane.orders_used + jobs.size() > kOrdersPerPage) {
    // Results are passed on in order, so a quiet stream must not hold the rest up.
    FinishPage(lane);
    FinishPages();
  }
  if (lane.page == nullptr) lane.page = TakePage();
  launch.partials = &lane.partials[lane.partials_used];
  gpu_->Reduce(stream, launch);

  for (std::size_t index = 0; index < jobs.size(); ++index) {
    Order& order = (*lane.page)[lane.orders_used++];
    order.partials = &lane.partials[lane.partials_used];
    order.partial_count = jobs[index]->blocks;
    order.type = jobs[index]->type;
    order.element_count = ElementCount(*jobs[index]);
    order.done = 0;
    lane.partials_used += order.partial_count;
    results[index] = Result({lane.page, &order});
  }
}

void Reducer::Wait() {
  const std::lock_guard lock(mutex_);
  FinishPages();
  for (Lane& lane : lanes_) {
    if (!lane.in_use || gpu_->IsCapturing(lane.stream)) continue;
    gpu_->Wait(lane.stream);
    lane.in_use = false;
  }
}

Reducer::Lane& Reducer::LaneFor(Stream stream) {
  auto lane = std::ranges::find_if(
      lanes_, [&](const Lane& each) { return each.in_use && each.stream == stream; });
  if (lane != lanes_.end()) return *lane;
  lane = std::ranges::find(lanes_, false, &Lane::in_use);
  if (lane == lanes_.end()) {
    const std::span<Partial> partials =
        gpu_->AllocatePartials(kTensorsPerLane * gpu_->max_blocks());
    lane = lanes_.emplace(lane);
    lane->partials = partials;
  }
  lane->stream = stream;
  lane->in_use = true;
  return *lane;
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

void Reducer::FinishPage(Lane& lane) {
  if (lane.orders_used == 0) return;
  const std::span<Order> orders = lane.page->first(lane.orders_used);
  gpu_->Finish(lane.stream, orders);
  *lane.page = orders;
  finished_pages_.push_back(std::move(lane.page));
  lane.orders_used = lane.partials_used = 0;
}

void Reducer::FinishPages() {
  for (Lane& lane : lanes_) {
    if (lane.orders_used != 0 && !gpu_->IsCapturing(lane.stream)) FinishPage(lane);
  }
}

}  // namespace tensortap::cuda
