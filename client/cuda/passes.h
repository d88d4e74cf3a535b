// These are the three ways to sum a strand. Each pass takes its steps in batches, whose loads are
// all under way at once, and adds its result to the thread's column of the block's sums.
//
// Bit k of `signs` is the sign for lane k. If `kSignPerLane` is false, bit 0 serves all lanes.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "client/cuda/block_sums.h"
#include "client/cuda/elements.h"
#include "client/cuda/launch.h"
#include "proto/abi/statistics.h"

namespace tensortap::cuda {

inline constexpr float kFloatInfinity = std::numeric_limits<float>::infinity();

inline float WithSign(float value, std::uint32_t signs, int bit) {
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) ^ (signs >> bit << 31));
}

inline double WithSign(double value, std::uint32_t signs, int bit) {
  const std::uint64_t flip = std::uint64_t{signs >> bit << 31} << 32;
  return std::bit_cast<double>(std::bit_cast<std::uint64_t>(value) ^ flip);
}

// Assumes finite elements whose squares a float can hold, and checks that assumption afterwards.
template <typename Vector, bool SignPerLane>
class PlainPass {
 public:
  static constexpr int kLanes = Vector::kLanes;
  static constexpr int kBatch = 8;
  static constexpr bool kSignPerLane = SignPerLane;

  static Vector Fetch(const std::byte* address) { return Vector::At(address); }

  void Add(const Vector& vector, std::uint32_t signs) {
    const float sign = WithSign(1.0F, signs, 0);
#pragma GCC unroll 8
    for (int lane = 0; lane < kLanes; ++lane) {
      const float value = vector[lane];
      max_ = __builtin_fmaxf(max_, value);
      min_ = __builtin_fminf(min_, value);
      zeros_ += value == 0 ? 1.0F : 0.0F;
      batch_sums_[lane % kChains] += value;
      batch_squares_[lane % kChains] += value * value;
      sketch_[lane] += SignPerLane ? WithSign(value, signs, lane) : sign * value;
    }
  }

  // Returns false if the pass has failed.
  bool EndBatch() {
    const float squares = Drain(batch_squares_);
    sum_ += Drain(batch_sums_);
    squares_ += squares;
    return squares < kFloatInfinity;
  }

  // Returns false if the elements are so tiny that their squares have vanished.
  [[nodiscard]] bool IsExact() const {
    const float peak = __builtin_fmaxf(max_, -min_);
    return peak >= 0x1p-45F || peak == 0;
  }

  [[nodiscard]] double Sketch(int lane, std::uint32_t signs) const {
    return WithSign(sketch_[lane], signs, lane);
  }

  void Commit(BlockSums& sums, unsigned thread) const {
    sums.Add(thread, kSum, sum_);
    sums.Add(thread, kSquares, squares_);
    sums.Add(thread, kZeros, zeros_);
    sums.AddExtremes(thread, KeyOf(max_), KeyOf(min_));
  }

 private:
  // Short chains of additions keep a float's rounding within the documented bound.
  static constexpr int kChains = kLanes < 4 ? kLanes : 4;

  static float Drain(float (&chains)[kChains]) {
    float total = 0;
#pragma GCC unroll 4
    for (float& chain : chains) {
      total += chain;
      chain = 0;
    }
    return total;
  }

  float max_ = -kFloatInfinity;
  float min_ = kFloatInfinity;
  float zeros_ = 0;
  float batch_sums_[kChains] = {};
  float batch_squares_[kChains] = {};
  float sketch_[kLanes] = {};
  double sum_ = 0;
  double squares_ = 0;
};

// Sets NaN and Inf aside, and sums the rest as doubles.
template <typename Vector>
class CarefulPass {
 public:
  static constexpr int kLanes = Vector::kLanes;
  static constexpr int kBatch = 4;
  static constexpr bool kSignPerLane = true;

  static Vector Fetch(const std::byte* address) { return Vector::At(address); }

  void Add(const Vector& vector, std::uint32_t signs) {
#pragma GCC unroll 8
    for (int lane = 0; lane < kLanes; ++lane) {
      const float value = vector[lane];
      const bool finite = __builtin_fabsf(value) < kFloatInfinity;
      max_ = __builtin_fmaxf(max_, value);
      min_ = __builtin_fminf(min_, value);
      zeros_ += value == 0 ? 1 : 0;
      nans_ += __builtin_isnan(value) ? 1 : 0;
      non_finite_ += finite ? 0 : 1;
      const double wide = finite ? value : 0.0F;
      sum_ += wide;
      squares_ += wide * wide;
      sketch_[lane] += WithSign(wide, signs, lane);
    }
  }

  static bool EndBatch() { return true; }
  static bool IsExact() { return true; }

  [[nodiscard]] double Sketch(int lane, std::uint32_t signs) const {
    return WithSign(sketch_[lane], signs, lane);
  }

  void Commit(BlockSums& sums, unsigned thread) const {
    sums.Add(thread, kSum, sum_);
    sums.Add(thread, kSquares, squares_);
    sums.Add(thread, kZeros, zeros_);
    sums.Add(thread, kNans, nans_);
    sums.Add(thread, kInfinities, non_finite_ - nans_);
    sums.AddExtremes(thread, KeyOf(max_), KeyOf(min_));
  }

 private:
  float max_ = -kFloatInfinity;
  float min_ = kFloatInfinity;
  int zeros_ = 0;
  int nans_ = 0;
  int non_finite_ = 0;
  double sketch_[kLanes] = {};
  double sum_ = 0;
  double squares_ = 0;
};

// Takes any type, one element at a step.
class GeneralPass {
 public:
  static constexpr int kLanes = 1;
  static constexpr int kBatch = 4;
  static constexpr bool kSignPerLane = true;

  // `value` chooses among the values of a packed element.
  GeneralPass(ElementType type, int value) : type_(type), value_(value), size_(ElementSize(type)) {}

  [[nodiscard]] AnyBits Fetch(const std::byte* address) const {
    return AnyBits::At(address, size_);
  }

  void Add(const AnyBits& bits, std::uint32_t signs) {
    const Element element = bits.As(type_, value_);
    const double magnitude = __builtin_fabs(element.value);
    if (__builtin_isnan(magnitude)) {
      ++nans_;
      return;
    }
    max_key_ = element.key > max_key_ ? element.key : max_key_;
    min_key_ = element.key < min_key_ ? element.key : min_key_;
    if (magnitude == kInfinity) {
      ++infinities_;
      return;
    }
    sketch_ += WithSign(element.sketched, signs, 0);
    zeros_ += magnitude == 0 ? 1 : 0;
    if (magnitude > kHuge) {
      const double scaled = element.value * kHugeScale;
      huge_sum_ += scaled;
      huge_squares_ += scaled * scaled;
      return;
    }
    sum_ += element.value;
    const bool tiny = magnitude < 1 / kHuge;
    const double scaled = tiny ? magnitude * (1 / kHugeScale) : magnitude;
    tiny_squares_ += tiny ? scaled * scaled : 0;
    squares_ += tiny ? 0 : scaled * scaled;
  }

  static bool EndBatch() { return true; }
  static bool IsExact() { return true; }

  [[nodiscard]] double Sketch(int lane, std::uint32_t signs) const {
    return WithSign(sketch_, signs, lane);
  }

  void Commit(BlockSums& sums, unsigned thread) const {
    sums.Add(thread, kSum, sum_);
    sums.Add(thread, kSquares, squares_);
    sums.Add(thread, kHugeSum, huge_sum_);
    sums.Add(thread, kHugeSquares, huge_squares_);
    sums.Add(thread, kTinySquares, tiny_squares_);
    sums.Add(thread, kZeros, zeros_);
    sums.Add(thread, kNans, nans_);
    sums.Add(thread, kInfinities, infinities_);
    sums.AddExtremes(thread, max_key_, min_key_);
  }

 private:
  ElementType type_;
  int value_;
  std::size_t size_;
  int zeros_ = 0;
  int nans_ = 0;
  int infinities_ = 0;
  std::int64_t max_key_ = std::numeric_limits<std::int64_t>::min();
  std::int64_t min_key_ = std::numeric_limits<std::int64_t>::max();
  double sketch_ = 0;
  double sum_ = 0;
  double squares_ = 0;
  double huge_sum_ = 0;
  double huge_squares_ = 0;
  double tiny_squares_ = 0;
};

}  // namespace tensortap::cuda
