#include "client/stats/row_major.h"

#include <cstddef>
#include <cstdint>

#include "client/stats/row_major_layout.h"
#include "client/stats/tensor_view.h"

namespace tensortap {

bool IsRowMajor(const TensorView& tensor) {
  std::int64_t dense_stride = 1;
  bool dense = true;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != dense_stride) dense = false;
    dense_stride *= tensor.shape[axis];
  }
  return dense || dense_stride == 0;
}

void CopyRowMajor(const TensorView& tensor, std::int64_t first, std::int64_t count, void* out) {
  if (count > 0) stats::RowMajorLayout(tensor).Copy(first, count, static_cast<std::byte*>(out));
}

}  // namespace tensortap
