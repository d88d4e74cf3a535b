// A Layout says where a payload keeps each element of its logical tensor.
//
// No Ascend layout is one strided array, but each is a patchwork of them: the elements of one tile
// of channels, say, are equally spaced along every axis. Padding lies in no patch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"

namespace tensortap::adump {

using Shape = std::vector<std::int64_t>;

// A box covers `shape` indices along each axis, starting from `origin`.
struct Box {
  Shape origin;
  Shape shape;
};

// Returns the strides of a dense array, in elements.
Shape RowMajorStrides(const Shape& shape);

// Returns text such as "2x3", or "scalar".
std::string ShapeText(const Shape& shape);

// Offsets and strides count elements. Offsets never fall as an index rises.
class Layout {
 public:
  // An index `i` adds `i / tile * tile_stride + i % tile * stride` to the offset.
  struct Axis {
    std::int64_t stride = 0;
    std::int64_t tile = 0;  // The tile is 0 if the axis is not tiled.
    std::int64_t tile_stride = 0;
  };

  // Gives the positions of a filter's axes in the logical shape.
  struct FilterAxes {
    int n = 0;
    int c = 1;
    int h = 2;
    int w = 3;
  };

  // Grouped FRACTAL_Z sets several groups' filters along the diagonal of one tile.
  struct Groups {
    FilterAxes axes;
    std::int64_t filters;   // Each group has this many filters.
    std::int64_t channels;  // Each group has this many channels.
    std::int64_t merged;    // This many groups lie on one diagonal.
    std::int64_t stride;    // This is the distance from one diagonal to the next.
  };

  // FRACTAL_Z_C04 tiles H and W as one axis, which is described at W's position.
  struct Pixels {
    FilterAxes axes;
    std::int64_t width;
  };

  Layout() = default;
  explicit Layout(std::vector<Axis> axes, std::optional<Groups> groups = {},
                  std::optional<Pixels> pixels = {});
  static Layout RowMajor(const Shape& shape);

  [[nodiscard]] std::int64_t Offset(const Shape& index) const;
  [[nodiscard]] const Shape& strides() const { return strides_; }

  // Cuts `count` indices, from `first` on, in two, between tiles if possible. Returns the number of
  // indices in the first part. `count` must be at least 2.
  [[nodiscard]] std::int64_t Half(int axis, std::int64_t first, std::int64_t count) const;

  // Covers `box`, which is not empty, with boxes in which strides() hold.
  void ForEachPatch(const Box& box, absl::FunctionRef<void(const Box&)> visit) const;

 private:
  [[nodiscard]] std::int64_t StoredIndex(int axis, const Shape& index) const;
  [[nodiscard]] std::int64_t EvenRun(int axis, const Shape& index) const;
  void CutFrom(std::size_t place, const Box& box, Box& patch,
               absl::FunctionRef<void(const Box&)> visit) const;

  std::vector<Axis> axes_;
  std::optional<Groups> groups_;
  std::optional<Pixels> pixels_;
  Shape strides_;
  std::vector<int> cut_axes_;  // Patches end along these axes, which are cut in this order.
};

}  // namespace tensortap::adump
