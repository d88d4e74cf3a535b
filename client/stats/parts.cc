#include "client/stats/parts.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdlib>
#include <limits>
#include <utility>

namespace tensortap::stats {
namespace {

// Reading this many bytes takes several times as long as waking a thread.
constexpr std::int64_t kMinPartBytes = std::int64_t{512} << 10;
constexpr std::int64_t kLongAxis = 16;

bool IsCommonFloat(ElementType type) {
  return type == ElementType::kFloat32 || type == ElementType::kBfloat16 ||
         type == ElementType::kFloat16 || type == ElementType::kFloat64;
}

std::int64_t DivideUp(std::int64_t number, std::int64_t by) { return (number + by - 1) / by; }

}  // namespace

Parts::Parts(const TensorView& tensor) : tensor_(tensor) {
  auto bytes = static_cast<std::int64_t>(ElementSize(tensor.type));
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.strides[axis] != 0) bytes *= tensor.shape[axis];
  }
  if (bytes < 2 * kMinPartBytes || !IsCommonFloat(tensor.type)) return;

  // The cuts go across the outermost long axis, so that rows stay whole.
  const auto merit = [&](int axis) {
    const std::int64_t stride = std::abs(tensor.strides[axis]);
    return std::pair(stride == 0 ? 0 : std::min(tensor.shape[axis], kLongAxis), stride);
  };
  for (int axis = 1; axis < tensor.rank; ++axis) {
    if (merit(axis) > merit(axis_)) axis_ = axis;
  }
  const std::int64_t size = tensor.shape[axis_];
  length_ = DivideUp(size, std::min<std::int64_t>(bytes / kMinPartBytes, kMax));
  if (std::abs(tensor.strides[axis_]) == 1) length_ = DivideUp(length_, 1024) * 1024;
  count_ = static_cast<int>(DivideUp(size, length_));
}

TensorView Parts::At(int part, Storage& storage) const {
  for (int axis = 0; axis < tensor_.rank; ++axis) {
    storage.shape[axis] = tensor_.shape[axis];
    storage.origin[axis] = tensor_.origin == nullptr ? 0 : tensor_.origin[axis];
  }
  const std::int64_t first = part * length_;
  storage.shape[axis_] = LengthOf(part);
  storage.origin[axis_] += first;
  const auto element_size = static_cast<std::int64_t>(ElementSize(tensor_.type));
  TensorView view = tensor_;
  view.data =
      static_cast<const std::byte*>(view.data) + (first * view.strides[axis_] * element_size);
  view.shape = storage.shape;
  view.origin = storage.origin;
  return view;
}

bool Parts::AreInOrder() const {
  return std::all_of(tensor_.shape, tensor_.shape + axis_,
                     [](std::int64_t size) { return size == 1; });
}

std::int64_t Parts::ElementsAfter(int part) const {
  const std::int64_t size = tensor_.shape[axis_];
  return tensor_.ElementCount() / size * (size - (part * length_) - LengthOf(part));
}

Statistics Parts::Join(std::span<const Statistics> of_parts) const {
  Statistics whole{};
  whole.max = of_parts[0].max;
  whole.min = of_parts[0].min;
  for (int part = 0; part < count_; ++part) {
    const Statistics& each = of_parts[part];
    whole.max.real = std::max(whole.max.real, each.max.real);
    whole.min.real = std::min(whole.min.real, each.min.real);
    whole.mean += each.mean *
                  (static_cast<double>(LengthOf(part)) / static_cast<double>(tensor_.shape[axis_]));
    whole.norm = std::hypot(whole.norm, each.norm);
    whole.nan_count += each.nan_count;
    whole.inf_count += each.inf_count;
    whole.zero_count += each.zero_count;
    for (int bucket = 0; bucket < kSketchBuckets; ++bucket) {
      whole.sketch[bucket] += each.sketch[bucket];
    }
  }
  if (whole.nan_count > 0) {
    whole.max.real = whole.min.real = whole.mean = whole.norm =
        std::numeric_limits<double>::quiet_NaN();
  } else if (whole.inf_count == 0) {
    whole.mean = std::clamp(whole.mean, whole.min.real, whole.max.real);
  }
  return whole;
}

std::int64_t Parts::LengthOf(int part) const {
  return std::min(length_, tensor_.shape[axis_] - (part * length_));
}

}  // namespace tensortap::stats
