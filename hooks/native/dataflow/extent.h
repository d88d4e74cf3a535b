// Describes the set of bytes that a strided tensor covers, and how two such sets overlap.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "client/tensortap.h"

namespace tensortap {

// An extent is a run of adjacent bytes that repeats along a few axes. The order of the tensor's
// axes is lost, so a tensor and its transpose have the same extent.
class Extent {
 public:
  struct Axis {
    std::int64_t count = 0;
    std::int64_t stride = 0;  // This counts bytes, and exceeds the span of the axes before it.

    friend bool operator==(const Axis&, const Axis&) = default;
  };

  Extent() = default;
  Extent(std::int64_t begin, std::int64_t bytes)
      : begin_(begin), end_(begin + bytes), run_(bytes) {}
  // The tensor must have elements. If its axes interleave, as a sliding window's do, or if it has
  // gaps along more than four axes, the extent is everything from its first byte to its last.
  Extent(std::int64_t begin, const tt_tensor& tensor);

  [[nodiscard]] std::int64_t begin() const { return begin_; }
  [[nodiscard]] std::int64_t end() const { return end_; }
  [[nodiscard]] std::int64_t bytes() const;

  // Returns how many bytes both extents cover, or nothing if counting them would take too long.
  [[nodiscard]] std::optional<std::int64_t> SharedBytes(const Extent& other) const {
    if (end_ <= other.begin_ || other.end_ <= begin_) return 0;
    return *this == other ? bytes() : CountSharedBytes(other);
  }
  [[nodiscard]] bool MayOverlap(const Extent& other) const { return SharedBytes(other) != 0; }
  [[nodiscard]] bool Covers(const Extent& other) const {
    return begin_ <= other.begin_ && other.end_ <= end_ && SharedBytes(other) == other.bytes();
  }

  // If the runs of both extents touch and repeat alike, this becomes their union and returns true.
  bool Join(const Extent& other);

  friend bool operator==(const Extent&, const Extent&) = default;

 private:
  static constexpr int kMaxAxes = 4;
  struct Part;

  [[nodiscard]] std::optional<std::int64_t> CountSharedBytes(const Extent& other) const;
  // Adds an axis whose stride is the largest so far. Returns false if that can't be represented.
  bool Repeat(Axis axis);

  std::int64_t begin_ = 0;
  std::int64_t end_ = 0;
  std::int64_t run_ = 0;
  int rank_ = 0;
  std::array<Axis, kMaxAxes> axes_{};  // The smallest stride comes first.
};

// Describes the bytes that a tensor covers, and how it arranges them.
struct Region {
  // The tensor must have elements.
  static Region Of(const void* data, const tt_tensor& tensor, bool is_on_host);

  Extent extent;
  // This hash is equal for tensors that have the same elements in the same shape.
  std::uint64_t layout = 0;
  bool is_on_host = false;  // The extent's numbers are addresses that this process may read.
};

}  // namespace tensortap
