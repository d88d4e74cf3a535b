#include "client/stats/statistics.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>

#include "client/stats/checksum.h"
#include "client/stats/float_environment.h"
#include "client/stats/instruction_set.h"
#include "client/stats/parts.h"
#include "client/stats/reduce.h"
#include "client/stats/sketch_signs.h"
#include "client/stats/tensor_view.h"
#include "client/stats/weight_checksum.h"
#include "proto/abi/statistics.h"

namespace tensortap {
namespace {

using Buckets = double[kSketchBuckets];

// Adds the sign of each of `count` indices to the weight of its bucket, counted from the first.
void SumSigns(int axis_from_last, std::int64_t first, std::int64_t count, Buckets& weights) {
  for (std::int64_t done = 0; done < count;) {
    const stats::SignRun run = stats::SignsFrom(axis_from_last, first + done);
    const auto length = static_cast<int>(std::min<std::int64_t>(run.length, count - done));
    float sums[kSketchBuckets] = {};
    int index = 0;
    for (; index + kSketchBuckets <= length; index += kSketchBuckets) {
      for (int lane = 0; lane < kSketchBuckets; ++lane) sums[lane] += run.signs[index + lane];
    }
    for (int lane = 0; index + lane < length; ++lane) sums[lane] += run.signs[index + lane];
    for (int lane = 0; lane < std::min(length, kSketchBuckets); ++lane) {
      weights[(done + lane) & (kSketchBuckets - 1)] += run.flip * sums[lane];
    }
    done += length;
  }
}

// Turns the sketch of one slice into that of `count` equal slices along an axis.
void RepeatAlongAxis(int axis_from_last, std::int64_t first, std::int64_t count, Buckets& sketch) {
  Buckets weights = {};
  SumSigns(axis_from_last, first, count, weights);
  double twice[2 * kSketchBuckets];
  std::ranges::copy(sketch, twice);
  std::ranges::copy(sketch, twice + kSketchBuckets);
  Buckets sums = {};
  for (int shift = 0; shift < kSketchBuckets; ++shift) {
    if (weights[shift] == 0) continue;
    const double* shifted = twice + kSketchBuckets - shift;
    for (int lane = 0; lane < kSketchBuckets; ++lane) sums[lane] += weights[shift] * shifted[lane];
  }
  std::ranges::copy(sums, sketch);
}

// Accounts for the axes that a Traversal doesn't walk, and for the bucket of the first element.
void CompleteSketch(const TensorView& tensor, Buckets& sketch) {
  std::uint64_t first_bucket = 0;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    const std::int64_t origin = tensor.origin == nullptr ? 0 : tensor.origin[axis];
    const std::int64_t size = tensor.shape[axis];
    first_bucket += origin;
    if (size == 1 ? origin != 0 : tensor.strides[axis] == 0) {
      RepeatAlongAxis(tensor.rank - 1 - axis, origin, size, sketch);
    }
  }
  first_bucket %= kSketchBuckets;
  if (first_bucket != 0) std::ranges::rotate(sketch, sketch + (kSketchBuckets - first_bucket));
}

// For a weight, `checksum` points to a 0 that is replaced by the checksum.
Statistics ComputeWhole(const TensorView& tensor, InstructionSet set,
                        std::uint64_t* checksum = nullptr) {
  Statistics statistics;
  const stats::ScopedIeeeArithmetic ieee;
  stats::Reduce(tensor, set, statistics, checksum);
  CompleteSketch(tensor, statistics.sketch);
  if (checksum != nullptr) *checksum *= stats::FactorOfUnwalkedAxes(tensor);
  return statistics;
}

template <typename Visit>
void ForEachPart(const stats::Parts& parts, ParallelFor parallel_for, Visit visit) {
  // The last part is read first. An operator leaves the end of a tensor in the cache, and the next
  // operator wants the start.
  auto compute = [&](std::int64_t begin, std::int64_t end) {
    stats::Parts::Storage storage;
    for (auto part = static_cast<int>(end) - 1; part >= begin; --part) {
      visit(part, parts.At(part, storage));
    }
  };
  const auto call = [](std::int64_t begin, std::int64_t end, void* function) {
    (*static_cast<decltype(compute)*>(function))(begin, end);
  };
  if (parallel_for == nullptr || parallel_for(0, parts.count(), 1, call, &compute) != 0) {
    compute(0, parts.count());
  }
}

// `checksum` must be null unless the parts are in order. Each part's checksum is then computed
// while the part is in the cache.
[[gnu::noinline]] Statistics ComputeInParts(const TensorView& tensor, const stats::Parts& parts,
                                            InstructionSet set, ParallelFor parallel_for,
                                            std::uint32_t* checksum) {
  Statistics of_parts[stats::Parts::kMax];
  std::uint32_t checksums[stats::Parts::kMax];
  ForEachPart(parts, parallel_for, [&](int part, const TensorView& view) {
    of_parts[part] = ComputeWhole(view, set);
    if (checksum == nullptr) return;
    checksums[part] = ShiftChecksum(ComputeChecksum(view), tensor.type, parts.ElementsAfter(part));
  });
  if (checksum != nullptr) {
    *checksum = std::accumulate(checksums, checksums + parts.count(), 0U, std::bit_xor());
  }
  const stats::ScopedIeeeArithmetic ieee;
  return parts.Join(of_parts);
}

}  // namespace

Statistics ComputeStatistics(const TensorView& tensor) {
  return ComputeStatistics(tensor, BestInstructionSet());
}

Statistics ComputeStatistics(const TensorView& tensor, InstructionSet set, ParallelFor parallel_for,
                             std::uint32_t* checksum) {
  if (ElementSize(tensor.type) == 0 || tensor.ElementCount() <= 0) return {};
  const stats::Parts parts(tensor);
  const bool sums_parts = parts.count() > 1 && parts.AreInOrder();
  // Statistics come first. They read memory in order, and leave it in the cache for a checksum's
  // transpose.
  const Statistics statistics =
      parts.count() == 1
          ? ComputeWhole(tensor, set)
          : ComputeInParts(tensor, parts, set, parallel_for, sums_parts ? checksum : nullptr);
  if (checksum != nullptr && !sums_parts) *checksum = ComputeChecksum(tensor);
  return statistics;
}

WeightStatistics ComputeWeightStatistics(const TensorView& tensor, InstructionSet set,
                                         ParallelFor parallel_for) {
  WeightStatistics whole{};
  if (ElementSize(tensor.type) == 0 || tensor.ElementCount() <= 0) return whole;
  const stats::Parts parts(tensor);
  if (parts.count() == 1) {
    whole.statistics = ComputeWhole(tensor, set, &whole.checksum);
    return whole;
  }
  Statistics of_parts[stats::Parts::kMax];
  std::uint64_t checksums[stats::Parts::kMax];
  ForEachPart(parts, parallel_for, [&](int part, const TensorView& view) {
    std::uint64_t checksum = 0;  // Threads would fight over the array's cache lines.
    of_parts[part] = ComputeWhole(view, set, &checksum);
    checksums[part] = checksum;
  });
  const stats::ScopedIeeeArithmetic ieee;
  return {.statistics = parts.Join(of_parts),
          .checksum = std::reduce(checksums, checksums + parts.count())};
}

std::uint32_t ComputeRawChecksum(const TensorView& tensor, ParallelFor parallel_for) {
  if (tensor.type != ElementType::kBfloat16 || tensor.ElementCount() <= 0) return 0;
  TensorView bits = tensor;
  bits.type = ElementType::kFloat16;  // float16 has the same width, and is not widened.
  const stats::Parts parts(bits);
  if (parts.count() == 1 || !parts.AreInOrder()) return ComputeChecksum(bits);
  std::uint32_t checksums[stats::Parts::kMax];
  ForEachPart(parts, parallel_for, [&](int part, const TensorView& view) {
    checksums[part] = ShiftChecksum(ComputeChecksum(view), bits.type, parts.ElementsAfter(part));
  });
  return std::accumulate(checksums, checksums + parts.count(), 0U, std::bit_xor());
}

void SketchSigns(int axis_from_last, std::int64_t first, std::int64_t count, std::int8_t* signs) {
  for (std::int64_t index = 0; index < count; ++index) {
    signs[index] = static_cast<std::int8_t>(stats::SignAt(axis_from_last, first + index));
  }
}

}  // namespace tensortap
