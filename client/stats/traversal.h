// Cuts a tensor into cache-sized blocks, in the order of its memory rather than of its indices.
//
//   group  A few short innermost axes (a 3x3 filter) taken as one item. Usually one element.
//   row    Consecutive groups along the next axis, the column axis.
//   panel  Equally spaced rows along one more axis, the row axis.
//   block  The panels that are summed, checked and if need be summed again together.
//
// Axes that have one index or a stride of 0 are not walked, and buckets count from the view's
// first element. The caller accounts for both afterwards.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "client/stats/checksum_factors.h"
#include "client/stats/sketch_signs.h"
#include "client/stats/tensor_view.h"
#include "proto/abi/statistics.h"

namespace tensortap::stats {

// A block is large enough to hide the cost of finishing it, and small enough to be summed again
// from the cache.
inline constexpr int kBlockElements = 16384;
inline constexpr int kMaxGroupSize = 32;
inline constexpr int kMaxRowLength = 8192;  // The length is in elements.

// Holds the sign, bucket and checksum factor that each element of a group adds to the group's own.
struct Group {
  int size;
  float signs[kMaxGroupSize];
  std::uint8_t buckets[kMaxGroupSize];
  std::uint64_t factors[kMaxGroupSize];
};

// The group at (row, column) has the sign `sign * row_signs[row] * column_signs[column]` and the
// bucket `(bucket + row + column) % 16`.
struct Panel {
  const std::byte* data;
  std::int64_t row_stride;  // The stride is in bytes.
  const float* row_signs;
  const float* column_signs;
  int rows;
  int columns;
  float sign;
  unsigned bucket;
};

// In a weight's checksum, the group at (row, column) has the factor `OfRow(row) *
// OfColumn(column)`. A panel lies within one segment of each axis.
struct PanelFactors {
  std::uint64_t shared;  // This covers the outer axes, and the segments of these two.
  unsigned row_axis;
  unsigned column_axis;
  int row_offset;
  int column_offset;

  [[nodiscard]] std::uint64_t OfRow(int row) const {
    return shared * OffsetFactor(row_axis, row_offset + row);
  }
  [[nodiscard]] std::uint64_t OfColumn(int column) const {
    return OffsetFactor(column_axis, column_offset + column);
  }
};

// Describes a small vector or matrix with contiguous rows as one panel, and returns false for any
// other tensor. Most tensors are like that, and summing one takes less time than a Traversal would.
inline bool AsOnePanel(const TensorView& tensor, std::int64_t element_size, Panel& panel) {
  constexpr std::int64_t kMaxRows = 64;
  if (tensor.origin != nullptr) return false;
  SignRun columns = SignsFrom(0, 0);
  SignRun rows = columns;
  columns.length = rows.length = 1;
  std::int64_t row_stride = 0;
  for (int number = 0, axis = tensor.rank - 1; axis >= 0; ++number, --axis) {
    const std::int64_t size = tensor.shape[axis];
    if (size == 1) continue;
    const bool is_columns = columns.length == 1;
    if (is_columns
            ? tensor.strides[axis] != 1 || size > kSegmentLength
            : rows.length != 1 || size > kMaxRows || size * columns.length > kBlockElements) {
      return false;
    }
    SignRun run = SignsFrom(number, 0);
    run.length = static_cast<int>(size);
    if (is_columns) {
      columns = run;
    } else {
      rows = run;
      row_stride = tensor.strides[axis] * element_size;
    }
  }
  panel = {.data = static_cast<const std::byte*>(tensor.data),
           .row_stride = row_stride,
           .row_signs = rows.signs,
           .column_signs = columns.signs,
           .rows = rows.length,
           .columns = columns.length,
           .sign = rows.flip * columns.flip,
           .bucket = 0};
  return rows.length == 1 || row_stride != 0;
}

// A Traversal is one walk over a tensor that has at least one element. It borrows the tensor's
// memory.
class Traversal {
 public:
  static constexpr int kMaxPanels = 32;  // A block has at most this many panels.

  // For a weight, `checksum` is where the walk's users add up the checksum. It is otherwise null.
  Traversal(const TensorView& tensor, std::uint64_t* checksum);

  // Returns the next block, or nothing at the end. The block has at most `max_elements`, which must
  // be at least kSegmentLength. The caller may change the block, which is valid until the next
  // call.
  std::span<Panel> NextBlock(int max_elements);

  // Returns the factors of a panel in a weight's latest block.
  [[nodiscard]] const PanelFactors& factors(std::size_t panel) const { return factors_[panel]; }
  [[nodiscard]] std::uint64_t* checksum() const { return checksum_; }

  [[nodiscard]] ElementType type() const { return type_; }
  [[nodiscard]] bool done() const { return done_; }
  [[nodiscard]] const Group& group() const { return group_; }
  // Returns the number of bytes from one element of a row to the next.
  [[nodiscard]] std::int64_t element_stride() const { return axes_[0].stride; }
  // Every row starts in a bucket below this.
  [[nodiscard]] int row_buckets() const { return row_buckets_; }
  // These return how many elements the walk visits, and how many of the tensor's each one stands
  // for.
  [[nodiscard]] std::int64_t visited() const { return visited_; }
  [[nodiscard]] std::int64_t repeats() const { return repeats_; }

 private:
  struct Axis {
    std::int64_t size;
    std::int64_t stride;  // The stride is in bytes.
    std::int64_t origin;
    std::int64_t index;  // The walk is at this index.
    int number;          // Axes are numbered from the last one.
  };

  void SortAxes(const TensorView& tensor, std::int64_t element_size);
  void FormGroup();
  [[nodiscard]] bool FillPanel(int max_columns, int room, Panel& panel) const;
  [[nodiscard]] PanelFactors NextFactors() const;
  void StepOver(const Panel& panel);

  const std::byte* data_;
  std::uint64_t* checksum_;
  ElementType type_;
  std::int64_t visited_ = 1;
  std::int64_t repeats_ = 1;
  int axis_count_ = 0;
  int column_axis_ = 0;  // The group's axes come before it, and the row axis right after.
  int row_buckets_ = 1;
  bool done_ = false;
  // The arrays are filled only as far as they are used: most tensors are tiny.
  Group group_;
  Axis axes_[kMaxTensorRank + 2];  // The innermost axis comes first.
  Panel panels_[kMaxPanels];
  PanelFactors factors_[kMaxPanels];
};

}  // namespace tensortap::stats
