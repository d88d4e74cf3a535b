#include "common/formats/adump/element_reader.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstring>
#include <memory>
#include <string_view>
#include <type_traits>

#include "client/stats/row_major.h"
#include "common/formats/adump/data_types.h"
#include "common/formats/adump/unpack.h"

namespace tensortap::adump {
namespace {

// The window is small enough to stay in the cache between being read and being used.
constexpr std::int64_t kWindowBytes = 1 << 20;
// It is quicker to read through a smaller gap than to make another system call.
constexpr std::int64_t kGapBytes = 8 << 10;
// A block is gathered from all over the payload. A larger block takes fewer and longer reads.
constexpr std::int64_t kBlockBytes = 4 << 20;

struct Rows {
  std::int64_t count;
  std::int64_t from_stride;  // The strides are in bytes.
  std::int64_t to_stride;
};

void CopyRows(Rows rows, std::int64_t row_bytes, const char* from, char* to) {
  const auto copy = [&](auto bytes) {
    for (std::int64_t row = 0; row < rows.count; ++row) {
      std::memcpy(to + (row * rows.to_stride), from + (row * rows.from_stride), bytes);
    }
  };
  // The rows of a tile are too short to pay for a call of memcpy, so their usual sizes are inlined.
  if (row_bytes == 32) return copy(std::integral_constant<std::size_t, 32>());
  if (row_bytes == 64) return copy(std::integral_constant<std::size_t, 64>());
  copy(row_bytes);
}

// Copies patches to their places in a dense block.
class BlockFiller {
 public:
  BlockFiller(const Box& box, std::int64_t element_size, char* block)
      : box_(box),
        strides_(RowMajorStrides(box.shape)),
        element_size_(element_size),
        block_(block) {}

  void Add(const TensorView& patch) const {
    std::int64_t offset = 0;
    int dense_from = 0;  // The axes from this one on fill one run of the block.
    for (int axis = 0; axis < patch.rank; ++axis) {
      offset += (patch.origin[axis] - box_.origin[axis]) * strides_[axis];
      if (patch.shape[axis] != box_.shape[axis]) dense_from = axis;
    }
    const TensorView run = {.type = patch.type,
                            .rank = patch.rank - dense_from,
                            .shape = patch.shape + dense_from,
                            .strides = patch.strides + dense_from};
    const Runs runs = {
        .patch = patch, .view = run, .count = run.ElementCount(), .in_order = IsRowMajor(run)};
    Copy(runs, 0, static_cast<const char*>(patch.data), block_ + (offset * element_size_));
  }

 private:
  struct Runs {
    const TensorView& patch;
    TensorView view;
    std::int64_t count;
    bool in_order;
  };

  void Copy(const Runs& runs, int axis, const char* from, char* to) const {
    const int outer_axes = runs.patch.rank - runs.view.rank;
    if (axis == outer_axes) {
      TensorView view = runs.view;
      view.data = from;
      return CopyRowMajor(view, 0, runs.count, to);
    }
    const Rows rows = {.count = runs.patch.shape[axis],
                       .from_stride = runs.patch.strides[axis] * element_size_,
                       .to_stride = strides_[axis] * element_size_};
    if (runs.in_order && axis + 1 == outer_axes) {
      return CopyRows(rows, runs.count * element_size_, from, to);
    }
    for (std::int64_t row = 0; row < rows.count; ++row) {
      Copy(runs, axis + 1, from + (row * rows.from_stride), to + (row * rows.to_stride));
    }
  }

  const Box& box_;
  Shape strides_;
  std::int64_t element_size_;
  char* block_;
};

// Moves a block on, along its axis and then along the axes before it. Returns false after the last
// block.
bool Advance(const Shape& shape, int axis, Box& block) {
  for (; axis >= 0; --axis) {
    block.origin[axis] += block.shape[axis];
    if (block.origin[axis] < shape[axis]) return true;
    block.origin[axis] = 0;
  }
  return false;
}

}  // namespace

ElementReader::ElementReader(const Source& source, const Tensor& tensor, ElementType type)
    : source_(source),
      tensor_(tensor),
      layout_(tensor.layout),
      type_(type),
      element_size_(static_cast<std::int64_t>(ElementSize(type))),
      stored_bits_(StoredBits(tensor.data_type)) {}

absl::Status ElementReader::ForEachPatch(PatchVisitor visit) {
  if (tensor_.element_count == 0) return absl::OkStatus();
  Box whole = {.origin = Shape(tensor_.shape.size()), .shape = tensor_.shape};
  return Visit(whole, /*aligned=*/true, visit);
}

absl::Status ElementReader::ForEachBlock(BlockConsumer consume) {
  if (tensor_.element_count == 0) return absl::OkStatus();
  const Shape& shape = tensor_.shape;
  const std::int64_t room = kBlockBytes / element_size_;
  Box box = {.origin = Shape(shape.size()), .shape = shape};
  // A block has several indices of one axis, all of those after it, and one of those before.
  int axis = static_cast<int>(shape.size()) - 1;
  std::int64_t slice = 1;
  for (; axis >= 0 && slice * shape[axis] <= room; --axis) slice *= shape[axis];
  std::fill_n(box.shape.begin(), std::max(axis, 0), 1);
  // The step is a power of two, so that blocks end between tiles.
  const auto step = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(room / slice));

  const auto block =
      std::make_unique_for_overwrite<char[]>(std::min(tensor_.element_count, room) * element_size_);
  do {
    if (axis >= 0) box.shape[axis] = std::min(step, shape[axis] - box.origin[axis]);
    const BlockFiller filler(box, element_size_, block.get());
    Box part = box;
    absl::Status status =
        Visit(part, /*aligned=*/false, [&](const TensorView& patch) { filler.Add(patch); });
    const std::int64_t count = axis < 0 ? slice : slice * box.shape[axis];
    if (status.ok()) status = consume(std::string_view(block.get(), count * element_size_));
    if (!status.ok()) return status;
  } while (Advance(shape, axis, box));
  return absl::OkStatus();
}

std::int64_t ElementReader::LastOffset(const Box& box) {
  index_ = box.origin;
  for (std::size_t axis = 0; axis < index_.size(); ++axis) index_[axis] += box.shape[axis] - 1;
  return layout_.Offset(index_);
}

// Returns the axis along which the box reaches furthest into the payload. The box must have several
// elements.
int ElementReader::WidestAxis(const Box& box) {
  index_ = box.origin;
  int widest = 0;
  std::int64_t furthest = -1;
  for (int axis = 0; axis < std::ssize(index_); ++axis) {
    if (box.shape[axis] == 1) continue;
    index_[axis] += box.shape[axis] - 1;
    if (const std::int64_t reach = layout_.Offset(index_); reach > furthest) {
      furthest = reach;
      widest = axis;
    }
    index_[axis] = box.origin[axis];
  }
  return widest;
}

// Halves the box until each part fits the window and spans no large gap. `box` ends as it began.
absl::Status ElementReader::Visit(Box& box, bool aligned, PatchVisitor visit) {
  const std::int64_t first = layout_.Offset(box.origin);
  const std::int64_t count = LastOffset(box) - first + 1;
  if (count * element_size_ > kGapBytes) {
    const int axis = WidestAxis(box);
    const std::int64_t start = box.origin[axis];
    const std::int64_t size = box.shape[axis];
    const std::int64_t half = layout_.Half(axis, start, size);
    const auto select = [&](std::int64_t from, std::int64_t to) -> Box& {
      box.origin[axis] = start + from;
      box.shape[axis] = to - from;
      return box;
    };
    const std::int64_t first_end = LastOffset(select(0, half));
    const std::int64_t gap = layout_.Offset(select(half, size).origin) - first_end;
    const bool splits = count * element_size_ > kWindowBytes || gap * element_size_ > kGapBytes;
    absl::Status status;
    if (splits) status = Visit(select(0, half), aligned, visit);
    if (splits && status.ok()) status = Visit(select(half, size), aligned, visit);
    select(0, size);
    if (splits) return status;
  }
  const absl::StatusOr<const char*> window = Load(first, count, aligned);
  if (!window.ok()) return window.status();
  layout_.ForEachPatch(box, [&](const Box& patch) {
    visit({.data = *window + ((layout_.Offset(patch.origin) - first) * element_size_),
           .type = type_,
           .rank = static_cast<int>(patch.shape.size()),
           .shape = patch.shape.data(),
           .strides = layout_.strides().data(),
           .origin = patch.origin.data()});
  });
  return absl::OkStatus();
}

// Returns the stored elements from number `first` on, as `type_`. A payload begins wherever the
// header ends, and the statistics kernels are quicker on an `aligned` copy than on misaligned
// elements.
absl::StatusOr<const char*> ElementReader::Load(std::int64_t first, std::int64_t count,
                                                bool aligned) {
  const std::int64_t begin = first * stored_bits_ / 8;
  const std::int64_t end = (((first + count) * stored_bits_) + 7) / 8;
  const absl::StatusOr<std::string_view> stored =
      source_.Read(tensor_.offset + begin, end - begin, read_);
  if (!stored.ok()) return stored.status();
  const bool is_packed = stored_bits_ != 8 * element_size_;
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(stored->data()) % element_size_ == 0;
  if (!is_packed && (is_aligned || !aligned)) return stored->data();
  const std::size_t bytes = (end - begin) * 8 / stored_bits_ * element_size_;
  if (window_.size() < bytes) window_.resize(bytes);
  if (is_packed) {
    Unpack(tensor_.data_type, *stored, window_.data());
  } else {
    std::memcpy(window_.data(), stored->data(), bytes);
  }
  return window_.data() + ((first - (begin * 8 / stored_bits_)) * element_size_);
}

}  // namespace tensortap::adump
