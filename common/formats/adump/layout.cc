#include "common/formats/adump/layout.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"

namespace tensortap::adump {
namespace {

std::int64_t OffsetOn(const Layout::Axis& axis, std::int64_t index) {
  if (axis.tile == 0) return index * axis.stride;
  return (index / axis.tile * axis.tile_stride) + (index % axis.tile * axis.stride);
}

// Returns the multiple of `unit` that lies nearest the middle, counted from `first`, or 0 if no
// multiple is inside the range.
std::int64_t CutAtMultiple(std::int64_t unit, std::int64_t first, std::int64_t count) {
  const std::int64_t cut = ((first + (count / 2) + (unit / 2)) / unit * unit) - first;
  return cut > 0 && cut < count ? cut : 0;
}

}  // namespace

Shape RowMajorStrides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }
  return strides;
}

std::string ShapeText(const Shape& shape) {
  return shape.empty() ? "scalar" : absl::StrJoin(shape, "x");
}

Layout::Layout(std::vector<Axis> axes, std::optional<Groups> groups, std::optional<Pixels> pixels)
    : axes_(std::move(axes)), groups_(groups), pixels_(pixels) {
  // These axes are cut first, because the places where the other axes' tiles begin depend on them.
  if (groups_) cut_axes_.push_back(groups_->axes.n);
  if (pixels_) cut_axes_.push_back(pixels_->axes.h);
  for (const Axis& axis : axes_) {
    if (axis.tile != 0) cut_axes_.push_back(static_cast<int>(strides_.size()));
    strides_.push_back(axis.stride);
  }
}

Layout Layout::RowMajor(const Shape& shape) {
  std::vector<Axis> axes;
  for (const std::int64_t stride : RowMajorStrides(shape)) axes.push_back({.stride = stride});
  return Layout(std::move(axes));
}

// Returns the index that `axes_` describes: a group's place on its diagonal, or a pixel's number.
std::int64_t Layout::StoredIndex(int axis, const Shape& index) const {
  if (groups_ && axis == groups_->axes.n) return index[axis] % (groups_->filters * groups_->merged);
  if (groups_ && axis == groups_->axes.c) {
    const std::int64_t group = index[groups_->axes.n] / groups_->filters;
    return (group % groups_->merged * groups_->channels) + index[axis];
  }
  if (pixels_ && axis == pixels_->axes.w) {
    return (index[pixels_->axes.h] * pixels_->width) + index[axis];
  }
  return index[axis];
}

std::int64_t Layout::Offset(const Shape& index) const {
  std::int64_t offset = 0;
  if (groups_) {
    offset = index[groups_->axes.n] / (groups_->filters * groups_->merged) * groups_->stride;
  }
  for (int axis = 0; axis < std::ssize(axes_); ++axis) {
    offset += OffsetOn(axes_[axis], StoredIndex(axis, index));
  }
  return offset;
}

std::int64_t Layout::Half(int axis, std::int64_t first, std::int64_t count) const {
  std::int64_t cut = 0;
  if (groups_ && axis == groups_->axes.n) {
    cut = CutAtMultiple(groups_->filters * groups_->merged, first, count);
  } else if (axes_[axis].tile != 0) {
    cut = CutAtMultiple(axes_[axis].tile, first, count);
  }
  return cut != 0 ? cut : count / 2;
}

// Returns how many indices from `index` on are equally spaced along one of `cut_axes_`.
std::int64_t Layout::EvenRun(int axis, const Shape& index) const {
  if (pixels_ && axis == pixels_->axes.h) return 1;
  const std::int64_t tile =
      groups_ && axis == groups_->axes.n ? groups_->filters : axes_[axis].tile;
  return tile - (StoredIndex(axis, index) % tile);
}

void Layout::ForEachPatch(const Box& box, absl::FunctionRef<void(const Box&)> visit) const {
  Box patch = box;
  CutFrom(0, box, patch, visit);
}

void Layout::CutFrom(std::size_t place, const Box& box, Box& patch,
                     absl::FunctionRef<void(const Box&)> visit) const {
  if (place == cut_axes_.size()) return visit(patch);
  const int axis = cut_axes_[place];
  const std::int64_t end = box.origin[axis] + box.shape[axis];
  std::int64_t& first = patch.origin[axis];
  for (first = box.origin[axis]; first < end; first += patch.shape[axis]) {
    patch.shape[axis] = std::min(EvenRun(axis, patch.origin), end - first);
    CutFrom(place + 1, box, patch, visit);
  }
}

}  // namespace tensortap::adump
