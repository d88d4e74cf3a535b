// Holds a block's sums, with a column for each thread, and turns the totals into a tensor's
// statistics.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>

#include "client/cuda/elements.h"
#include "client/cuda/launch.h"
#include "proto/abi/statistics.h"

namespace tensortap::cuda {

inline constexpr double kHugeScale = 0x1p-600;  // Magnitudes above kHuge are scaled by this.
inline constexpr double kHuge = 0x1p450;

constexpr std::uint64_t EmptyField(unsigned field) {
  return field >= kMaxKey ? std::uint64_t{1} << 63 : 0;
}

inline std::uint64_t MergeField(unsigned field, std::uint64_t a, std::uint64_t b) {
  if (field >= kMaxKey) return static_cast<std::int64_t>(a) > static_cast<std::int64_t>(b) ? a : b;
  if (field == kChecksum) return a + b;
  return std::bit_cast<std::uint64_t>(std::bit_cast<double>(a) + std::bit_cast<double>(b));
}

// A BlockSums lives in shared memory. Every thread calls the methods in the order in which they are
// declared, with a barrier before Fold and before Total.
class BlockSums {
 public:
  void Clear(unsigned thread) {
#pragma GCC unroll 32
    for (unsigned field = 0; field < kFieldCount; ++field)
      cells_[field][thread] = EmptyField(field);
  }

  void Add(unsigned thread, unsigned field, double value) {
    Merge(thread, field, std::bit_cast<std::uint64_t>(value), kSum);
  }

  void AddToSketch(unsigned thread, unsigned bucket, double value) {
    Add(thread, kSketch + (bucket % kSketchBuckets), value);
  }

  void AddToChecksum(unsigned thread, std::uint64_t value) {
    Merge(thread, kChecksum, value, kChecksum);
  }

  void AddExtremes(unsigned thread, std::int64_t max_key, std::int64_t min_key) {
    Merge(thread, kMaxKey, max_key, kMaxKey);
    Merge(thread, kInvertedMinKey, ~min_key, kMaxKey);
  }

  void AddPartials(unsigned thread, const Partial* partials, unsigned count) {
    for (unsigned index = thread; index < count; index += kBlockThreads) {
      const Partial partial = partials[index];
#pragma GCC unroll 32
      for (unsigned field = 0; field < kFieldCount; ++field) {
        Merge(thread, field, partial.fields[field], field);
      }
    }
  }

  // Leaves each field in its first kFolds columns.
  void Fold(unsigned thread) {
    const unsigned field = thread / kFolds;
    if (field >= kFieldCount) return;
    std::uint64_t* const cells = &cells_[field][thread % kFolds];
    // All ways of merging run side by side, so that no warp takes two branches.
    double sums[2] = {};
    std::uint64_t checksum = 0;
    std::int64_t key = std::numeric_limits<std::int64_t>::min();
#pragma GCC unroll 32
    for (unsigned column = 0; column < kBlockThreads / kFolds; ++column) {
      const std::uint64_t cell = cells[column * kFolds];
      sums[column % 2] += std::bit_cast<double>(cell);
      checksum += cell;
      key = static_cast<std::int64_t>(cell) > key ? static_cast<std::int64_t>(cell) : key;
    }
    const std::uint64_t integer = field == kChecksum ? checksum : key;
    cells[0] = field >= kChecksum ? integer : std::bit_cast<std::uint64_t>(sums[0] + sums[1]);
  }

  void Total(unsigned thread, Partial& total) const {
    if (thread >= kFieldCount) return;
    const auto& cells = cells_[thread];
    total.fields[thread] = MergeField(thread, MergeField(thread, cells[0], cells[1]),
                                      MergeField(thread, cells[2], cells[3]));
  }

 private:
  static constexpr unsigned kFolds = 4;
  static_assert(kFolds * kFieldCount <= kBlockThreads);

  // `kind` says how to merge. It is separate from `field` so that it can be a compile-time
  // constant.
  void Merge(unsigned thread, unsigned field, std::uint64_t value, unsigned kind) {
    cells_[field][thread] = MergeField(kind, cells_[field][thread], value);
  }

  // The padding puts the cells that a warp folds in different banks.
  std::uint64_t cells_[kFieldCount][kBlockThreads + kFolds];
};

inline Extreme ExtremeOfKey(ElementType type, std::int64_t key) {
  if (type == ElementType::kUint64) return {.unsigned_integer = key ^ kUint64KeyShift};
  if (IsFloatingPoint(type) || IsComplex(type)) return {.real = RealOfKey(key)};
  return {.signed_integer = key};
}

inline double ValueOfKey(ElementType type, std::int64_t key) {
  if (type == ElementType::kUint64) return static_cast<double>(key ^ kUint64KeyShift);
  return IsFloatingPoint(type) || IsComplex(type) ? RealOfKey(key) : static_cast<double>(key);
}

inline Statistics StatisticsOf(const Partial& total, ElementType type, std::int64_t elements) {
  const auto real = [&](unsigned field) { return std::bit_cast<double>(total.fields[field]); };
  const auto max_key = static_cast<std::int64_t>(total.fields[kMaxKey]);
  const auto min_key = static_cast<std::int64_t>(~total.fields[kInvertedMinKey]);
  const double max = ValueOfKey(type, max_key);
  const double min = ValueOfKey(type, min_key);
  Statistics out{};
  out.max = ExtremeOfKey(type, max_key);
  out.min = ExtremeOfKey(type, min_key);
  out.nan_count = static_cast<std::uint64_t>(real(kNans));
  out.inf_count = static_cast<std::uint64_t>(real(kInfinities));
  out.zero_count = static_cast<std::uint64_t>(real(kZeros));
#pragma GCC unroll 16
  for (unsigned bucket = 0; bucket < kSketchBuckets; ++bucket) out.sketch[bucket] = real(bucket);

  if (out.nan_count != 0) {
    out.max = out.min = {.real = kNan};
    out.mean = out.norm = kNan;
  } else if (out.inf_count != 0) {
    out.mean = (max == kInfinity ? max : 0) + (min == -kInfinity ? min : 0);
    out.norm = kInfinity;
  } else {
    const auto count = static_cast<double>(elements);
    const double mean = (real(kSum) / count) + (real(kHugeSum) / count / kHugeScale);
    out.mean = mean > max ? max : mean < min ? min : mean;
    const double squares = real(kSquares);
    if (real(kHugeSquares) != 0) {
      out.norm =
          __builtin_sqrt(real(kHugeSquares) + (squares * kHugeScale * kHugeScale)) / kHugeScale;
    } else if (squares != 0) {
      out.norm = __builtin_sqrt(squares + (real(kTinySquares) * kHugeScale * kHugeScale));
    } else {
      out.norm = __builtin_sqrt(real(kTinySquares)) * kHugeScale;
    }
  }
  return out;
}

}  // namespace tensortap::cuda
