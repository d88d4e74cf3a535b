#include "hooks/native/tensors/host_measurer.h"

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

void HostMeasurer::Add(tt_values* values, PyObject* tensor, const TensorFacts& facts) {
  const tt_tensor& view = facts.view;
  for (std::size_t index = 0; index < count_; ++index) {
    if (const Measurement& known = known_[index]; known.tensor.get() == tensor) {
      known.AddTo(values, facts);
      return;
    }
  }
  Measurement fresh;
  const tt_parallel_for threads = IsLarge(view) ? reader_.BorrowThreads() : nullptr;
  const bool sums = tt_get_setting(session_, TT_SETTING_CHECKSUMS) != 0;
  if (!tt_measure(&view, threads, &fresh.statistics, sums ? &fresh.checksum : nullptr)) {
    tt_add_tensor(values, &view, &facts.labels);
    return;
  }
  if (sums) fresh.raw_checksum = tt_compute_raw_checksum(&view, threads);
  fresh.AddTo(values, facts);
  if (count_ == known_.size()) return;
  fresh.tensor = PyRef::Share(tensor);
  known_[count_++] = std::move(fresh);
}

}  // namespace tensortap
