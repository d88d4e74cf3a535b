#include "hooks/native/devices/device_batch.h"

#include <algorithm>
#include <array>
#include <bit>
#include <stdexcept>
#include <utility>

#include "client/cuda/plan.h"

namespace tensortap {
namespace {

constexpr std::size_t kBatchTensors = 4096;
constexpr std::size_t kMaxTensors = 60'000;
// This bounds the memory of pending copies. With async_dump, only kBatchTensors applies.
constexpr std::size_t kBatchBytes = std::size_t{256} << 20;
// Each unlaunched request keeps its tensor alive, which may be a dense copy that we made.
constexpr std::size_t kMaxUnlaunched = 32;

// Removes duplicate jobs. No user code has run since the first request was added, so equal jobs
// have equal results. Duplicates are common, as an operator and its modules see the same gradient.
class DistinctJobs {
 public:
  explicit DistinctJobs(std::span<const DeviceBatch::Request> requests) {
    for (std::size_t index = 0; index < requests.size(); ++index) {
      const cuda::Job& job = requests[index].job;
      std::size_t& place = place_of_request_.at(index);
      while (place < count_ && !cuda::AreSame(*jobs_[place], job)) ++place;
      if (place == count_) jobs_[count_++] = &job;
    }
  }

  [[nodiscard]] std::size_t PlaceOf(std::size_t request) const {
    return place_of_request_[request];
  }

  // Calls `launch` with the index of each launch's first job, and with that launch's jobs.
  template <typename Launch>
  void ForEachLaunch(Launch launch) const {
    for (std::size_t first = 0; first < count_; first += cuda::kMaxJobs) {
      launch(first,
             std::span(&jobs_[first], std::min<std::size_t>(count_ - first, cuda::kMaxJobs)));
    }
  }

 private:
  std::array<const cuda::Job*, kMaxUnlaunched> jobs_{};
  std::array<std::size_t, kMaxUnlaunched> place_of_request_{};
  std::size_t count_ = 0;
};

}  // namespace

DeviceBatch::DeviceBatch(tt_session* session, TensorReader& reader, const TensorSaver& saver,
                         PyObject* callbacks)
    : session_(session),
      saver_(saver),
      framework_(callbacks),
      kernel_(reader, framework_, callbacks) {}

const char* DeviceBatch::WhyNotInGraph(const TensorFacts& facts) {
  if (capture_ != nullptr && capture_->operators != nullptr) {
    return facts.on_device ? nullptr : "it is not on the device of the graph that was replayed";
  }
  if (capture_ == nullptr || facts.cuda_device != capture_->device) {
    return "it is not on the GPU of the CUDA graph that was replayed";
  }
  // A launch on a side stream might come after that stream's last join, and invalidate the capture.
  const CudaKernel::Queue queue = kernel_.QueueOf(facts.cuda_device);
  if (capture_ == nullptr || queue != capture_->queue) {
    return "it was used on a side stream of a CUDA graph";
  }
  cuda::Job job;
  return CudaKernel::Plan(queue, facts, job) ? nullptr : "it has too many axes for a CUDA graph";
}

DeviceBatch::Request DeviceBatch::Prepare(PyObject* tensor, PyObject* origin,
                                          const TensorFacts& facts, bool is_taped) {
  if (Unlaunched().size() >= kMaxUnlaunched) Launch();
  Request request{};
  if (is_taped && capture_ != nullptr && capture_->operators != nullptr) {
    request.is_captured = true;
    request.entry.reduction =
        CallMethod(PyRef(capture_->operators), Interned("begin"), tensor, origin);
    return request;
  }
  request.entry.is_weight = facts.is_weight();
  if (facts.cuda_device >= 0) request.queue = kernel_.QueueOf(facts.cuda_device);
  if (CudaKernel::Plan(request.queue, facts, request.job)) {
    request.tensor = PyRef::Share(tensor);
    request.origin = PyRef::Share(origin);
  } else {
    request.entry.reduction = framework_.Begin(tensor, origin, facts.is_weight());
  }
  return request;
}

void DeviceBatch::Add(Request request) {
  if (request.entry.deferred != nullptr) ++request.entry.deferred->awaited_results;
  if (request.is_captured) {
    // Nothing runs during a capture, so each replay gives the tensor a new id and its result.
    tt_resolve_device_tensor(session_, request.entry.id, nullptr, 0);
    if (capture_ != nullptr) capture_->reduction_by_id[request.entry.id] = request.entry.reduction;
  } else if (request.tensor == nullptr) {
    Keep(std::move(request.entry));
  } else {
    Unlaunched().push_back(std::move(request));
  }
}

void DeviceBatch::Launch() {
  if (Unlaunched().empty()) return;
  std::vector<Request> requests = std::exchange(Unlaunched(), {});
  const auto keep_entries = [&] {
    // An entry that got no result from the kernel or the framework is later reported as lost.
    for (Request& request : requests) {
      if (request.entry.id != 0) Keep(std::move(request.entry));
    }
    requests.clear();
    // This reuses the vector's capacity.
    if (Unlaunched().empty()) Unlaunched() = std::move(requests);
  };
  try {
    for (auto first = requests.begin(); first != requests.end();) {
      const auto end = std::find_if(
          first, requests.end(), [&](const Request& each) { return each.queue != first->queue; });
      const bool is_captured = capture_ != nullptr && first->queue == capture_->queue;
      is_captured ? LaunchInGraph({first, end}) : LaunchOnOneQueue({first, end});
      first = end;
    }
  } catch (const PythonError&) {
    keep_entries();
    throw;
  }
  keep_entries();
}

bool DeviceBatch::overfull() const { return entries_.size() >= kMaxTensors; }

void DeviceBatch::PassOnResults() {
  if (entries_.size() >= kBatchTensors ||
      (held_bytes_ >= kBatchBytes && tt_get_setting(session_, TT_SETTING_ASYNC_DUMP) == 0)) {
    ReadBack();
    return;
  }
  const std::size_t before = entries_.size();
  for (; !entries_.empty(); entries_.pop_front()) {
    const Entry& entry = entries_.front();
    // Fetching elements would wait for the device.
    if (entry.held_bytes != 0 || entry.result.empty() || entry.result.Peek() == nullptr) break;
    Resolve(entry);
  }
  if (entries_.size() != before) tt_send_device_results(session_);
}

void DeviceBatch::ReadBack() {
  Launch();
  std::deque<Entry> entries = std::exchange(entries_, {});
  held_bytes_ = 0;
  try {
    kernel_.Wait();
    std::vector<PyRef> reductions;
    for (const Entry& entry : entries) {
      if (entry.reduction != nullptr) reductions.push_back(entry.reduction);
    }
    const std::vector<WeightStatistics> from_framework = framework_.ReadBack(reductions);
    for (std::size_t next = 0; !entries.empty(); entries.pop_front()) {
      const Entry& entry = entries.front();
      if (entry.reduction == nullptr) {
        Resolve(entry);
      } else {
        const WeightStatistics& result = from_framework.at(next++);
        Resolve(entry, result.statistics, result.checksum);
      }
    }
  } catch (const PythonError&) {
    // Records must not wait for results that will never come. Resolving an entry twice is harmless.
    for (const Entry& entry : entries) tt_resolve_device_tensor(session_, entry.id, nullptr, 0);
    tt_send_device_results(session_);
    throw;
  }
  tt_send_device_results(session_);
}

std::vector<DeviceBatch::Request>& DeviceBatch::Unlaunched() {
  static thread_local std::vector<Request> requests;
  return requests;
}

void DeviceBatch::LaunchOnOneQueue(std::span<Request> requests) {
  const DistinctJobs distinct(requests);
  const CudaKernel::Queue queue = requests.front().queue;
  std::array<cuda::Result, kMaxUnlaunched> results;
  try {
    WithoutGil([&] {
      distinct.ForEachLaunch([&](std::size_t first, std::span<const cuda::Job* const> jobs) {
        queue.reducer->Reduce(queue.stream, jobs, {&results[first], jobs.size()});
      });
    });
  } catch (const std::runtime_error& error) {
    kernel_.FallBack(*queue.reducer, error.what());
  }
  for (std::size_t index = 0; index < requests.size(); ++index) {
    Request& request = requests[index];
    request.entry.result = results[distinct.PlaceOf(index)];
    if (request.entry.result.empty()) {
      request.entry.reduction =
          framework_.Begin(request.tensor, request.origin, request.entry.is_weight);
    }
  }
}

void DeviceBatch::LaunchInGraph(std::span<Request> requests) {
  const PyRef memory = capture_->memory;
  for (const Request& request : requests) CallMethod(memory, Interned("add"), request.tensor);
  if (capture_ == nullptr) return;  // Another thread has stopped recording.
  const DistinctJobs distinct(requests);
  const CudaKernel::Queue queue = capture_->queue;
  const std::size_t first_job = capture_->sums.job_count();
  for (Request& request : requests)
    tt_resolve_device_tensor(session_, request.entry.id, nullptr, 0);
  try {
    distinct.ForEachLaunch([&](std::size_t /*first*/, std::span<const cuda::Job* const> jobs) {
      queue.reducer->Capture(queue.stream, jobs, capture_->sums);
    });
    for (std::size_t index = 0; index < requests.size(); ++index) {
      capture_->job_by_id[std::exchange(requests[index].entry.id, 0)] =
          first_job + distinct.PlaceOf(index);
    }
  } catch (const std::runtime_error& error) {
    kernel_.FallBack(*queue.reducer, error.what());
  }
}

void DeviceBatch::Keep(Entry entry) {
  held_bytes_ += entry.held_bytes;
  entries_.push_back(std::move(entry));
}

void DeviceBatch::Resolve(const Entry& entry) const {
  const Statistics* const statistics = entry.result.empty() ? nullptr : entry.result.Peek();
  if (statistics == nullptr) {
    tt_resolve_device_tensor(session_, entry.id, nullptr, 0);
  } else {
    Resolve(entry, *statistics, entry.result.checksum());
  }
}

void DeviceBatch::Resolve(const Entry& entry, const Statistics& statistics,
                          std::uint64_t weight_checksum) const {
  std::uint32_t checksum = 0;
  const auto set_both_halves = [&](std::uint64_t wide) {
    checksum = static_cast<std::uint32_t>(wide);
    tt_set_device_raw_checksum(session_, entry.id, wide >> 32);
  };
  if (entry.is_weight) set_both_halves(weight_checksum);
  if (entry.copy != nullptr) {
    TensorFacts facts;
    const PyRef on_host = saver_.Fetch(entry.copy, facts);
    const int kind = entry.is_weight ? 0 : tt_get_setting(session_, TT_SETTING_CHECKSUMS);
    if (kind == TT_CHECKSUMS_XOR) set_both_halves(tt_compute_xor(&facts.view));
    if (kind == TT_CHECKSUMS_CRC32) {
      checksum = tt_compute_checksum(&facts.view);
      tt_set_device_raw_checksum(session_, entry.id, tt_compute_raw_checksum(&facts.view, nullptr));
    }
    tt_send_payload(session_, entry.payload, &facts.view);
  }
  const auto values = std::bit_cast<tt_statistics>(statistics);
  tt_resolve_device_tensor(session_, entry.id, &values, checksum);

  if (entry.deferred != nullptr) {
    entry.deferred->non_finite |= values.nan_count != 0 || values.inf_count != 0;
    --entry.deferred->awaited_results;
    saver_.SendIfNonFinite(*entry.deferred);
  }
}

}  // namespace tensortap
