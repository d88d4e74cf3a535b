#include "client/stats/traversal.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <utility>

#include "client/stats/checksum_factors.h"
#include "client/stats/sketch_signs.h"
#include "client/stats/small_floats.h"
#include "client/stats/tensor_view.h"
#include "proto/abi/statistics.h"

namespace tensortap::stats {
namespace {

// Grouping has a cost per element of the group, which fewer groups than this don't repay.
constexpr std::int64_t kMinGroups = 64;
// A panel smaller than this in both directions costs more to describe than to sum.
constexpr std::int64_t kFewRows = 8;
constexpr std::int64_t kFewColumns = 64;

}  // namespace

Traversal::Traversal(const TensorView& tensor, std::uint64_t* checksum)
    : data_(static_cast<const std::byte*>(tensor.data)), checksum_(checksum), type_(tensor.type) {
  const auto element_size = static_cast<std::int64_t>(ElementSize(tensor.type));
  SortAxes(tensor, element_size);
  group_.size = 1;
  group_.factors[0] = 1;
  if (axis_count_ > 1 && axes_[0].stride == element_size && axes_[0].size < kSketchBuckets) {
    FormGroup();
  }
  const int row_axis = column_axis_ + 1;
  while (axis_count_ <= row_axis) {
    axes_[axis_count_++] = {
        .size = 1, .stride = element_size, .origin = 0, .index = 0, .number = 0};
  }
  const Axis& columns = axes_[column_axis_];
  if (axis_count_ > row_axis + 1 && columns.size <= kFewColumns &&
      axes_[row_axis].size < std::min(kFewRows, axes_[row_axis + 1].size)) {
    std::swap(axes_[row_axis], axes_[row_axis + 1]);
  }
  // A row that starts within a segment may be cut at any column.
  std::int64_t buckets = columns.origin == 0 && group_.size == 1 ? 1 : kSketchBuckets;
  for (int axis = row_axis; axis < axis_count_; ++axis) buckets += axes_[axis].size - 1;
  if (ValuesPerElement(type_) == 2) buckets += kSecondValueBuckets;
  row_buckets_ = static_cast<int>(std::min<std::int64_t>(buckets, kSketchBuckets));
}

void Traversal::SortAxes(const TensorView& tensor, std::int64_t element_size) {
  int count = 0;
  for (int number = 0; number < tensor.rank; ++number) {
    const int axis = tensor.rank - 1 - number;
    const std::int64_t size = tensor.shape[axis];
    if (size == 1) continue;
    const std::int64_t stride = tensor.strides[axis] * element_size;
    if (stride == 0) {
      repeats_ *= size;
      continue;
    }
    visited_ *= size;
    int place = count++;
    for (; place > 0 && std::abs(axes_[place - 1].stride) > std::abs(stride); --place) {
      axes_[place] = axes_[place - 1];
    }
    const std::int64_t origin = tensor.origin == nullptr ? 0 : tensor.origin[axis];
    axes_[place] = {.size = size, .stride = stride, .origin = origin, .index = 0, .number = number};
  }
  axis_count_ = count;
}

void Traversal::FormGroup() {
  group_.signs[0] = 1;
  group_.buckets[0] = 0;
  for (; column_axis_ + 1 < axis_count_; ++column_axis_) {
    const Axis& axis = axes_[column_axis_];
    const std::int64_t size = group_.size * axis.size;
    const bool dense = axes_[column_axis_ + 1].stride == axis.stride * axis.size;
    if (!dense || size > kMaxGroupSize || visited_ < size * kMinGroups) return;
    // The loop runs backwards, because index 0 overwrites the entries that the others are made
    // from.
    for (auto index = static_cast<int>(axis.size) - 1; index >= 0; --index) {
      const float sign = SignAt(axis.number, axis.origin + index);
      const std::uint64_t factor = FactorAt(axis.number, axis.origin + index);
      for (int inner = 0; inner < group_.size; ++inner) {
        const int element = (index * group_.size) + inner;
        group_.signs[element] = sign * group_.signs[inner];
        group_.buckets[element] = (index + group_.buckets[inner]) % kSketchBuckets;
        group_.factors[element] = factor * group_.factors[inner];
      }
    }
    group_.size = static_cast<int>(size);
  }
}

// Returns false if not even one row fits in `room` elements.
inline bool Traversal::FillPanel(int max_columns, int room, Panel& panel) const {
  const Axis& columns = axes_[column_axis_];
  const Axis& rows = axes_[column_axis_ + 1];
  const SignRun column_signs = SignsFrom(columns.number, columns.origin + columns.index);
  const SignRun row_signs = SignsFrom(rows.number, rows.origin + rows.index);
  panel.columns = static_cast<int>(
      std::min<std::int64_t>({columns.size - columns.index, column_signs.length, max_columns}));
  const int length = panel.columns * group_.size;
  if (length > room) return false;
  panel.rows = 1;
  if (panel.columns == columns.size) {
    panel.rows = static_cast<int>(std::min<std::int64_t>(rows.size - rows.index, row_signs.length));
    if (panel.rows * length > room) panel.rows = room / length;
  }
  std::int64_t offset = (columns.index * columns.stride) + (rows.index * rows.stride);
  std::int64_t bucket = columns.index + rows.index;
  float sign = column_signs.flip * row_signs.flip;
  for (int outer = column_axis_ + 2; outer < axis_count_; ++outer) {
    const Axis& axis = axes_[outer];
    offset += axis.index * axis.stride;
    bucket += axis.index;
    sign *= SignAt(axis.number, axis.origin + axis.index);
  }
  panel.data = data_ + offset;
  panel.row_stride = rows.stride;
  panel.row_signs = row_signs.signs;
  panel.column_signs = column_signs.signs;
  panel.sign = sign;
  panel.bucket = static_cast<unsigned>(bucket) % kSketchBuckets;
  return true;
}

PanelFactors Traversal::NextFactors() const {
  const Axis& columns = axes_[column_axis_];
  const Axis& rows = axes_[column_axis_ + 1];
  const std::uint64_t column = columns.origin + columns.index;
  const std::uint64_t row = rows.origin + rows.index;
  std::uint64_t shared = SegmentFactor(columns.number, column / kSegmentLength) *
                         SegmentFactor(rows.number, row / kSegmentLength);
  for (int outer = column_axis_ + 2; outer < axis_count_; ++outer) {
    shared *= FactorAt(axes_[outer].number, axes_[outer].origin + axes_[outer].index);
  }
  return {.shared = shared,
          .row_axis = static_cast<unsigned>(rows.number),
          .column_axis = static_cast<unsigned>(columns.number),
          .row_offset = static_cast<int>(row % kSegmentLength),
          .column_offset = static_cast<int>(column % kSegmentLength)};
}

inline void Traversal::StepOver(const Panel& panel) {
  std::int64_t step = panel.columns;
  for (int number = column_axis_; number < axis_count_; ++number) {
    Axis& axis = axes_[number];
    axis.index += step;
    if (axis.index < axis.size) return;
    axis.index = 0;
    step = number == column_axis_ ? panel.rows : 1;
  }
  done_ = true;
}

std::span<Panel> Traversal::NextBlock(int max_elements) {
  const int max_columns =
      group_.size == 1 ? kSegmentLength : std::min(max_elements, kMaxRowLength) / group_.size;
  int room = max_elements;
  std::size_t count = 0;
  while (!done_ && count < kMaxPanels && FillPanel(max_columns, room, panels_[count])) {
    if (checksum_ != nullptr) factors_[count] = NextFactors();
    const Panel& panel = panels_[count++];
    room -= panel.rows * panel.columns * group_.size;
    StepOver(panel);
  }
  return {panels_, count};
}

}  // namespace tensortap::stats
