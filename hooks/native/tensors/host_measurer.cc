#include "hooks/native/tensors/host_measurer.h"

#include <algorithm>

#include "client/threads/helper_threads.h"

namespace tensortap {
namespace {

// One thread reads a smaller tensor whole. A larger one would keep the other threads waiting.
constexpr std::int64_t kMaxBytesForOneThread = std::int64_t{4} << 20;
// Fewer bytes than this are read before a new thread is running.
constexpr std::int64_t kMinBytesToShare = std::int64_t{2} << 20;

std::int64_t StoredElements(const tt_tensor& view) {
  std::int64_t stored = 1;
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.strides[axis] != 0) stored *= view.shape[axis];
  }
  return stored;
}

std::int64_t StoredBytes(const tt_tensor& view) {
  return StoredElements(view) * static_cast<std::int64_t>(tt_element_size(view.element_type));
}

// Returns whether the tensor is large enough that a framework's operator would use several threads.
bool IsLarge(const tt_tensor& view) { return StoredElements(view) >= std::int64_t{1} << 17; }

void SetWide(std::uint64_t checksum, HostMeasurement& out) {
  out.checksum = static_cast<std::uint32_t>(checksum);
  out.raw_checksum = checksum >> 32;
}

// Any thread may call this, since it touches neither Python nor the session.
HostMeasurement Measure(const TensorFacts& facts, tt_parallel_for threads, int checksum_kind) {
  const tt_tensor& view = facts.view;
  HostMeasurement out;
  if (facts.is_weight()) {
    std::uint64_t checksum = 0;
    out.is_valid = tt_measure_weight(&view, threads, &out.statistics, &checksum);
    SetWide(checksum, out);
    return out;
  }
  const bool is_crc = checksum_kind == TT_CHECKSUMS_CRC32;
  out.is_valid = tt_measure(&view, threads, &out.statistics, is_crc ? &out.checksum : nullptr);
  if (out.is_valid && is_crc) out.raw_checksum = tt_compute_raw_checksum(&view, threads);
  if (out.is_valid && checksum_kind == TT_CHECKSUMS_XOR) SetWide(tt_compute_xor(&view), out);
  return out;
}

void AddMeasured(tt_values* values, const TensorFacts& facts, const HostMeasurement& measured) {
  if (!measured.is_valid) return tt_add_tensor(values, &facts.view, &facts.labels);
  tt_add_measured_tensor(values, &facts.view, &facts.labels, &measured.statistics,
                         measured.checksum);
  if (measured.raw_checksum != 0) tt_set_raw_checksum(values, measured.raw_checksum);
}

// Holds the tensors of which each is read by a single thread.
struct WholeTensors {
  struct Task {
    std::int64_t bytes;
    const TensorFacts* facts;
    HostMeasurement* result;
  };

  static void Run(std::int64_t begin, std::int64_t end, void* self) {
    const auto& whole = *static_cast<const WholeTensors*>(self);
    for (const Task& task : std::span(whole.tasks).subspan(begin, end - begin)) {
      *task.result = Measure(*task.facts, nullptr, whole.checksum_kind);
    }
  }

  int checksum_kind;
  std::vector<Task> tasks = {};
  std::int64_t bytes = 0;
};

}  // namespace

void HostMeasurer::Add(Description& into, PyObject* tensor, const TensorFacts& facts) {
  tt_values* const values = into.values.get();
  if (into.measured != nullptr) return AddMeasured(values, facts, *into.measured);
  // A shard's results also depend on its origin, and a weight's are of another kind.
  const bool may_be_shared = facts.view.origin == nullptr && !facts.is_weight();
  for (std::size_t index = 0; may_be_shared && index < count_; ++index) {
    if (const Known& known = known_[index]; known.tensor.get() == tensor) {
      return AddMeasured(values, facts, known.measurement);
    }
  }
  const HostMeasurement fresh = Measure(facts, ThreadsFor(into.is_state, facts), ChecksumKind());
  AddMeasured(values, facts, fresh);
  if (!fresh.is_valid || !may_be_shared || count_ == known_.size()) return;
  known_[count_++] = {.tensor = PyRef::Share(tensor), .measurement = fresh};
}

std::int64_t HostMeasurer::BytesOnHost(PyObject* tensor) {
  TensorFacts facts;
  const bool is_on_host = reader_.ReadPlain(tensor, facts) && facts.view.data != nullptr;
  return is_on_host ? StoredBytes(facts.view) : 0;
}

std::vector<HostMeasurement> HostMeasurer::MeasureTogether(std::span<const StateTensor> tensors) {
  std::vector<HostMeasurement> results(tensors.size());
  std::vector<TensorFacts> all_facts(tensors.size());
  WholeTensors whole{.checksum_kind = ChecksumKind()};
  bool has_pool = false;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    TensorFacts& facts = all_facts[index];
    if (!reader_.ReadPlain(tensors[index].tensor, facts) || facts.view.data == nullptr) continue;
    if (tensors[index].is_weight) facts.labels.flags |= TT_TENSOR_IS_WEIGHT;
    const std::int64_t bytes = StoredBytes(facts.view);
    const tt_parallel_for threads = ThreadsFor(/*is_state=*/true, facts);
    const bool borrows = threads != nullptr && threads != RunOnSpareCores;
    has_pool |= borrows;
    if (borrows || bytes > kMaxBytesForOneThread) {
      results[index] = Measure(facts, threads, whole.checksum_kind);
    } else {
      whole.tasks.push_back({.bytes = bytes, .facts = &facts, .result = &results[index]});
      whole.bytes += bytes;
    }
  }
  const auto count = static_cast<std::int64_t>(whole.tasks.size());
  if (has_pool || whole.bytes < kMinBytesToShare) {
    WholeTensors::Run(0, count, &whole);
  } else {
    // The threads take the last task first, so they end on small ones and at about the same time.
    std::ranges::sort(whole.tasks, {}, &WholeTensors::Task::bytes);
    RunOnSpareCores(0, count, 1, WholeTensors::Run, &whole);
  }
  return results;
}

tt_parallel_for HostMeasurer::ThreadsFor(bool is_state, const TensorFacts& facts) {
  if (!IsLarge(facts.view)) return nullptr;
  const tt_parallel_for borrowed = reader_.BorrowThreads(facts.is_weight());
  // Calls are spread over the whole step, so helpers for them would keep a core busy throughout.
  return borrowed == nullptr && is_state ? RunOnSpareCores : borrowed;
}

int HostMeasurer::ChecksumKind() const { return tt_get_setting(session_, TT_SETTING_CHECKSUMS); }

}  // namespace tensortap
