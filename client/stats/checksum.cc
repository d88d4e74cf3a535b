#include "client/stats/checksum.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "client/stats/crc32.h"
#include "client/stats/matrix_copy.h"
#include "client/stats/row_major.h"
#include "client/stats/row_major_layout.h"
#include "client/stats/tensor_view.h"
#include "client/stats/transposed_crc.h"
#include "client/stats/widened_crc.h"
#include "proto/abi/statistics.h"

namespace tensortap {
namespace {

constexpr std::int64_t kBufferBytes = 32768;

// Advances a CRC over contiguous elements of one type.
class ElementCrc {
 public:
  explicit ElementCrc(ElementType type)
      : element_size_(static_cast<std::int64_t>(ElementSize(type))),
        widen_(type == ElementType::kBfloat16) {}

  [[nodiscard]] std::int64_t element_size() const { return element_size_; }
  [[nodiscard]] std::int64_t summed_bits() const { return widen_ ? 32 : 8 * element_size_; }

  [[nodiscard]] std::uint32_t Advance(std::uint32_t state, const std::byte* elements,
                                      std::int64_t count) const {
    if (widen_) return stats::AdvanceWidenedCrc(method_, state, elements, count);
    return stats::AdvanceCrc(method_, state, elements, count * element_size_);
  }

 private:
  stats::CrcMethod method_ = stats::BestCrcMethod();
  std::int64_t element_size_;
  bool widen_;
};

// Gathers the elements into a buffer, in order.
std::uint32_t AdvanceInOrder(const ElementCrc& crc, std::uint32_t state,
                             const stats::RowMajorLayout& layout, std::int64_t count) {
  alignas(64) std::byte buffer[kBufferBytes];
  std::int64_t batch = kBufferBytes / crc.element_size();
  if (layout.columns() < batch) batch -= batch % layout.columns();
  for (std::int64_t first = 0; first < count; first += batch) {
    const std::int64_t length = std::min(batch, count - first);
    layout.Copy(first, length, buffer);
    state = crc.Advance(state, buffer, length);
  }
  return state;
}

// Handles long rows that share cache lines, as in a transpose, where going in order would fetch
// each line once for each row. A band of rows advances together, each row with a CRC of its own,
// and those CRCs are then joined. `row_power` advances a state over one row.
std::uint32_t AdvanceInBands(const ElementCrc& crc, std::uint32_t state,
                             const stats::Matrix& matrix, std::uint32_t row_power) {
  // The width is not a power of two, because the rows of a tile would then compete for the same
  // cache sets.
  constexpr std::int64_t kWidth = (kBufferBytes - 2048) / stats::kBandBytes;
  alignas(64) std::byte buffer[kBufferBytes];
  const std::int64_t depth = stats::kBandBytes / crc.element_size();
  stats::Matrix tile = matrix;
  for (std::int64_t top = 0; top < matrix.rows; top += depth) {
    std::uint32_t states[stats::kBandBytes] = {};
    tile.rows = std::min(depth, matrix.rows - top);
    for (std::int64_t left = 0; left < matrix.columns; left += kWidth) {
      tile.data = matrix.data + (top * matrix.row_stride) + (left * matrix.column_stride);
      tile.columns = std::min(kWidth, matrix.columns - left);
      stats::CopyMatrix(tile, crc.element_size(), buffer);
      for (std::int64_t row = 0; row < tile.rows; ++row) {
        const std::byte* elements = buffer + (row * tile.columns * crc.element_size());
        states[row] = crc.Advance(states[row], elements, tile.columns);
      }
    }
    for (std::int64_t row = 0; row < tile.rows; ++row) {
      state = stats::MultiplyModulo(state, row_power) ^ states[row];
    }
  }
  return state;
}

std::uint32_t AdvanceStrided(const ElementCrc& crc, std::uint32_t state, const TensorView& tensor) {
  const std::int64_t count = tensor.ElementCount();
  const stats::RowMajorLayout layout(tensor);
  if (crc.element_size() == 4) {
    if (const auto advanced = stats::AdvanceTransposedCrc(state, layout, count)) return *advanced;
  }
  const stats::Matrix first = layout.MatrixAt(0);
  const bool transposed = first.rows > 1 && first.row_stride == crc.element_size() &&
                          first.column_stride != crc.element_size();
  if (!transposed || first.columns * stats::kBandBytes <= kBufferBytes) {
    return AdvanceInOrder(crc, state, layout, count);
  }
  const std::uint32_t row_power = stats::PowerOfX(first.columns * crc.summed_bits());
  for (std::int64_t number = 0; number < count / (first.rows * first.columns); ++number) {
    state = AdvanceInBands(crc, state, layout.MatrixAt(number), row_power);
  }
  return state;
}

}  // namespace

std::uint32_t ExtendCrc32(std::uint32_t crc, const void* bytes, std::size_t size) {
  return ~stats::AdvanceCrc(stats::BestCrcMethod(), ~crc, static_cast<const std::byte*>(bytes),
                            size);
}

std::uint32_t ShiftChecksum(std::uint32_t checksum, ElementType type, std::int64_t later) {
  return stats::MultiplyModulo(checksum, stats::PowerOfX(later * ElementCrc(type).summed_bits()));
}

std::uint32_t ComputeChecksum(const TensorView& tensor) {
  constexpr std::uint32_t kInitialState = 0xFFFFFFFF;
  const ElementCrc crc(tensor.type);
  if (crc.element_size() == 0) return 0;
  if (!IsRowMajor(tensor)) return ~AdvanceStrided(crc, kInitialState, tensor);
  return ~crc.Advance(kInitialState, static_cast<const std::byte*>(tensor.data),
                      tensor.ElementCount());
}

}  // namespace tensortap
