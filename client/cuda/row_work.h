// Holds the work of the kernel that sketches tokens' rows, in code that compiles for the GPU and
// for the host. Each block takes one row.
#pragma once

#include <cstddef>
#include <cstdint>

#include "client/cuda/elements.h"
#include "client/cuda/launch.h"
#include "client/stats/row_sketch_format.h"

namespace tensortap::cuda {

class RowBlockSums {
 public:
  // A thread takes every kBlockThreads-th column, so it adds to only one bucket.
  void Fill(const RowLaunch& launch, unsigned row, unsigned thread) {
    static_assert(kBlockThreads % kRowBuckets == 0);
    const RowsView& view = launch.view;
    const std::int64_t start = view.OffsetOf(row);
    const auto length = static_cast<unsigned>(view.shape[3]);
    const auto width = static_cast<unsigned>(view.width());
    Sums sums = {};
    for (unsigned column = thread; column < width; column += kBlockThreads) {
      const float value =
          ElementAt(view, start + (column / length * view.strides[2]) + (column % length));
      sums.real += value * kRowPhases.real[column % kRowPeriod];
      sums.imaginary += value * kRowPhases.imaginary[column % kRowPeriod];
      sums.sum += value;
      sums.squares += value * value;
    }
    of_thread_[thread] = sums;
  }

  // Call this once every thread has filled its sums.
  void Fold(const RowLaunch& launch, unsigned row, unsigned thread) {
    if (thread >= kRowBuckets) return;
    Sums& sums = of_thread_[thread];
    for (unsigned other = thread + kRowBuckets; other < kBlockThreads; other += kRowBuckets) {
      sums.real += of_thread_[other].real;
      sums.imaginary += of_thread_[other].imaginary;
      sums.sum += of_thread_[other].sum;
      sums.squares += of_thread_[other].squares;
    }
    launch.sketches[row].real[thread] = sums.real;
    launch.sketches[row].imaginary[thread] = sums.imaginary;
  }

  // One thread calls this once every thread has folded.
  void Total(const RowLaunch& launch, unsigned row) const {
    float sum = 0;
    float squares = 0;
    for (int bucket = 0; bucket < kRowBuckets; ++bucket) {
      sum += of_thread_[bucket].sum;
      squares += of_thread_[bucket].squares;
    }
    launch.sketches[row].sum = sum;
    launch.sketches[row].sum_of_squares = squares;
  }

 private:
  struct Sums {
    float real;
    float imaginary;
    float sum;
    float squares;
  };

  static float ElementAt(const RowsView& view, std::int64_t offset) {
    const auto* const bytes = static_cast<const std::byte*>(view.data);
    if (view.type == ElementType::kFloat32) return Load<float>(bytes + (4 * offset));
    const auto bits = Load<std::uint16_t>(bytes + (2 * offset));
    return view.type == ElementType::kFloat16 ? FromFloat16(bits) : FromBfloat16(bits);
  }

  Sums of_thread_[kBlockThreads];
};

}  // namespace tensortap::cuda
