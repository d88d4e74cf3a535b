#include "client/stats/weight_checksum.h"

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "client/stats/checksum_factors.h"
#include "proto/abi/statistics.h"

namespace tensortap::stats {
namespace {

template <unsigned kSize>
std::uint64_t SumRow(const std::byte* bytes, int columns, const PanelFactors& factors,
                     const Traversal& traversal) {
  const Group& group = traversal.group();
  std::uint64_t sum = 0;
  for (int column = 0; column < columns; ++column) {
    std::uint64_t of_group = 0;
    for (int element = 0; element < group.size; ++element) {
      std::uint64_t bits[2] = {};
      const std::int64_t place = (column * group.size) + element;
      std::memcpy(bits, bytes + (place * traversal.element_stride()), kSize);
      of_group += NumberOfBits(bits[0], bits[1], kSize) * group.factors[element];
    }
    sum += of_group * factors.OfColumn(column);
  }
  return sum;
}

}  // namespace

std::uint64_t ChecksumOfPanel(const Panel& panel, const PanelFactors& factors,
                              const Traversal& traversal) {
  const std::size_t size = ElementSize(traversal.type());
  auto sum_row = SumRow<16>;
  if (size == 1) sum_row = SumRow<1>;
  if (size == 2) sum_row = SumRow<2>;
  if (size == 4) sum_row = SumRow<4>;
  if (size == 8) sum_row = SumRow<8>;
  std::uint64_t sum = 0;
  for (int row = 0; row < panel.rows; ++row) {
    sum += sum_row(panel.data + (row * panel.row_stride), panel.columns, factors, traversal) *
           factors.OfRow(row);
  }
  return sum;
}

std::uint64_t FactorOfUnwalkedAxes(const TensorView& tensor) {
  std::uint64_t product = 1;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != 0) continue;
    const std::int64_t origin = tensor.origin == nullptr ? 0 : tensor.origin[axis];
    std::uint64_t sum = 0;
    for (std::int64_t index = 0; index < tensor.shape[axis]; ++index) {
      sum += FactorAt(tensor.rank - 1 - axis, origin + index);
    }
    product *= sum;
  }
  return product;
}

}  // namespace tensortap::stats
