#include "hooks/native/tensors/host_measurer.h"

#include "client/threads/helper_threads.h"

namespace tensortap {
namespace {

// Returns whether the tensor is large enough that a framework's operator would use several threads.
bool IsLarge(const tt_tensor& view) {
  std::int64_t stored = 1;
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.strides[axis] != 0) stored *= view.shape[axis];
  }
  return stored >= std::int64_t{1} << 17;
}

}  // namespace

void HostMeasurer::Measurement::AddTo(tt_values* values, const TensorFacts& facts) const {
  tt_add_measured_tensor(values, &facts.view, &facts.labels, &statistics, checksum);
  if (raw_checksum != 0) tt_set_raw_checksum(values, raw_checksum);
}

void HostMeasurer::Add(Description& into, PyObject* tensor, const TensorFacts& facts) {
  tt_values* const values = into.values.get();
  // A shard's results also depend on its origin, and a weight's are of another kind.
  const bool may_be_shared = facts.view.origin == nullptr && !facts.is_weight();
  for (std::size_t index = 0; may_be_shared && index < count_; ++index) {
    if (const Measurement& known = known_[index]; known.tensor.get() == tensor) {
      known.AddTo(values, facts);
      return;
    }
  }
  Measurement fresh;
  if (!Measure(facts, ThreadsFor(into, facts), fresh)) {
    tt_add_tensor(values, &facts.view, &facts.labels);
    return;
  }
  fresh.AddTo(values, facts);
  if (!may_be_shared || count_ == known_.size()) return;
  fresh.tensor = PyRef::Share(tensor);
  known_[count_++] = std::move(fresh);
}

tt_parallel_for HostMeasurer::ThreadsFor(const Description& into, const TensorFacts& facts) {
  if (!IsLarge(facts.view)) return nullptr;
  const tt_parallel_for borrowed = reader_.BorrowThreads(facts.is_weight());
  // Calls are spread over the whole step, so helpers for them would keep a core busy throughout.
  return borrowed == nullptr && into.is_state ? RunOnSpareCores : borrowed;
}

bool HostMeasurer::Measure(const TensorFacts& facts, tt_parallel_for threads,
                           Measurement& out) const {
  const tt_tensor& view = facts.view;
  if (facts.is_weight()) {
    std::uint64_t checksum = 0;
    if (!tt_measure_weight(&view, threads, &out.statistics, &checksum)) return false;
    out.checksum = static_cast<std::uint32_t>(checksum);
    out.raw_checksum = checksum >> 32;
    return true;
  }
  const bool sums = tt_get_setting(session_, TT_SETTING_CHECKSUMS) != 0;
  if (!tt_measure(&view, threads, &out.statistics, sums ? &out.checksum : nullptr)) return false;
  if (sums) out.raw_checksum = tt_compute_raw_checksum(&view, threads);
  return true;
}

}  // namespace tensortap
