#include "hooks/native/dataflow/extent.h"

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>

namespace tensortap {
namespace {

constexpr int kMaxSteps = 4096;

std::int64_t FloorOf(std::int64_t dividend, std::int64_t divisor) {
  return (dividend / divisor) - (dividend % divisor < 0 ? 1 : 0);
}

std::uint64_t Mixed(std::uint64_t hash, std::int64_t number) {
  hash = (hash ^ static_cast<std::uint64_t>(number)) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 29);
}

}  // namespace

// A part is what remains of an extent once an index is chosen for some of its outermost axes.
struct Extent::Part {
  std::int64_t begin;
  std::int64_t run;
  std::span<const Axis> axes;

  [[nodiscard]] std::int64_t stride() const { return axes.empty() ? 0 : axes.back().stride; }
  [[nodiscard]] Part At(std::int64_t index) const {
    return {.begin = begin + (index * stride()), .run = run, .axes = axes.first(axes.size() - 1)};
  }
  [[nodiscard]] std::int64_t end() const {
    std::int64_t end = begin + run;
    for (const Axis& axis : axes) end += (axis.count - 1) * axis.stride;
    return end;
  }
  [[nodiscard]] std::int64_t bytes() const {
    std::int64_t bytes = run;
    for (const Axis& axis : axes) bytes *= axis.count;
    return bytes;
  }

  // The result is meaningless if `steps_left` ends up negative.
  // NOLINTNEXTLINE(misc-no-recursion): each level removes an axis.
  static std::int64_t Shared(Part a, Part b, int& steps_left) {
    if (--steps_left < 0) return 0;
    if (a.stride() < b.stride()) std::swap(a, b);
    if (a.axes.empty()) {
      return std::max<std::int64_t>(0, std::min(a.end(), b.end()) - std::max(a.begin, b.begin));
    }
    // Only the rows of `a` from `first` to `last` reach into `target`. With equal strides, the
    // overlap of two rows depends only on how far apart they are, so one row of `b` stands for all.
    const bool are_alike = a.stride() == b.stride();
    const Part target = are_alike ? b.At(0) : b;
    const std::int64_t rows = a.axes.back().count;
    const std::int64_t target_rows = are_alike ? b.axes.back().count : 1;
    const std::int64_t first =
        std::max(1 - target_rows, FloorOf(target.begin - a.At(0).end(), a.stride()) + 1);
    const std::int64_t last = std::min(rows - 1, FloorOf(target.end() - 1 - a.begin, a.stride()));
    if (b.axes.empty() && last - first > 1) {
      return Shared(a.At(first), b, steps_left) + ((last - first - 1) * a.At(0).bytes()) +
             Shared(a.At(last), b, steps_left);
    }
    std::int64_t shared = 0;
    for (std::int64_t row = first; row <= last && steps_left >= 0; ++row) {
      const std::int64_t pairs = std::min(rows, row + target_rows) - std::max<std::int64_t>(row, 0);
      shared += pairs * Shared(a.At(row), target, steps_left);
    }
    return shared;
  }
};

Extent::Extent(std::int64_t begin, const tt_tensor& tensor)
    : Extent(begin, static_cast<std::int64_t>(tt_element_size(tensor.element_type))) {
  // NOLINTNEXTLINE(*-member-init): only the first `count` items are read.
  std::array<int, TT_MAX_RANK> order;
  std::size_t count = 0;
  const std::int64_t size = run_;
  std::int64_t span = size;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] == 1 || tensor.strides[axis] == 0) continue;
    order[count++] = axis;
    span += (tensor.shape[axis] - 1) * tensor.strides[axis] * size;
  }
  const std::span<int> axes(order.data(), count);
  std::ranges::sort(axes, {}, [&](int axis) { return tensor.strides[axis]; });
  for (const int axis : axes) {
    if (!Repeat({.count = tensor.shape[axis], .stride = tensor.strides[axis] * size})) {
      *this = Extent(begin, span);
      return;
    }
  }
}

std::int64_t Extent::bytes() const {
  return Part{.begin = begin_, .run = run_, .axes = std::span(axes_).first(rank_)}.bytes();
}

bool Extent::Join(const Extent& other) {
  if (axes_ != other.axes_ || begin_ + run_ < other.begin_ || other.begin_ + other.run_ < begin_) {
    return false;
  }
  const std::int64_t begin = std::min(begin_, other.begin_);
  Extent joined(begin, std::max(begin_ + run_, other.begin_ + other.run_) - begin);
  for (const Axis& axis : std::span(axes_).first(rank_)) {
    if (!joined.Repeat(axis)) return false;
  }
  *this = joined;
  return true;
}

std::optional<std::int64_t> Extent::CountSharedBytes(const Extent& other) const {
  const auto whole = [](const Extent& extent) {
    return Part{.begin = extent.begin_,
                .run = extent.run_,
                .axes = std::span(extent.axes_).first(extent.rank_)};
  };
  int steps_left = kMaxSteps;
  const std::int64_t shared = Part::Shared(whole(*this), whole(other), steps_left);
  return steps_left < 0 ? std::nullopt : std::optional(shared);
}

bool Extent::Repeat(Axis axis) {
  if (axis.stride < end_ - begin_) return false;
  if (rank_ == 0 && axis.stride == run_) {
    run_ *= axis.count;
  } else if (rank_ != 0 && axis.stride == axes_[rank_ - 1].stride * axes_[rank_ - 1].count) {
    axes_[rank_ - 1].count *= axis.count;
  } else if (rank_ < kMaxAxes) {
    axes_[rank_++] = axis;
  } else {
    return false;
  }
  end_ += (axis.count - 1) * axis.stride;
  return true;
}

Region Region::Of(const void* data, const tt_tensor& tensor, bool is_on_host) {
  const auto begin = reinterpret_cast<std::intptr_t>(data);
  std::uint64_t layout = Mixed(Mixed(0, begin), tensor.element_type);
  for (int axis = 0; axis < tensor.rank; ++axis) {
    const std::int64_t size = tensor.shape[axis];
    layout = Mixed(Mixed(layout, size), size == 1 ? 0 : tensor.strides[axis]);
  }
  return {.extent = Extent(begin, tensor), .layout = layout, .is_on_host = is_on_host};
}

}  // namespace tensortap
