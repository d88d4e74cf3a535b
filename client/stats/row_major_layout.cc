#include "client/stats/row_major_layout.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "client/stats/matrix_copy.h"
#include "client/stats/tensor_view.h"
#include "proto/abi/statistics.h"

namespace tensortap::stats {

RowMajorLayout::RowMajorLayout(const TensorView& tensor)
    : data_(static_cast<const std::byte*>(tensor.data)),
      element_size_(static_cast<std::int64_t>(ElementSize(tensor.type))) {
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] == 1) continue;
    const Axis next = {.size = tensor.shape[axis], .stride = tensor.strides[axis] * element_size_};
    Axis* inner = axis_count_ > 0 ? &axes_[axis_count_ - 1] : nullptr;
    if (inner != nullptr && next.stride == inner->size * inner->stride) {
      inner->size *= next.size;
    } else {
      axes_[axis_count_++] = next;
    }
  }
  while (axis_count_ < 2) axes_[axis_count_++] = {.size = 1, .stride = element_size_};
}

Matrix RowMajorLayout::MatrixAt(std::int64_t number) const {
  std::int64_t offset = 0;
  for (int axis = 2; number != 0 && axis < axis_count_; ++axis) {
    offset += number % axes_[axis].size * axes_[axis].stride;
    number /= axes_[axis].size;
  }
  return {.data = data_ + offset,
          .rows = rows(),
          .columns = columns(),
          .row_stride = axes_[1].stride,
          .column_stride = axes_[0].stride};
}

void RowMajorLayout::Copy(std::int64_t first, std::int64_t count, std::byte* out) const {
  std::int64_t column = first % columns();
  std::int64_t row = first / columns() % rows();
  std::int64_t number = first / columns() / rows();
  while (count > 0) {
    // Each round copies part of one row, or else as many whole rows as are wanted.
    Matrix part = MatrixAt(number);
    part.data += (row * part.row_stride) + (column * part.column_stride);
    part.columns = std::min(columns() - column, count);
    part.rows = part.columns < columns() ? 1 : std::min(rows() - row, count / columns());
    CopyMatrix(part, element_size_, out);
    out += part.rows * part.columns * element_size_;
    count -= part.rows * part.columns;
    column = 0;
    row += part.rows;
    if (row == rows()) {
      row = 0;
      ++number;
    }
  }
}

}  // namespace tensortap::stats
