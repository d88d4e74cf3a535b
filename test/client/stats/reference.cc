#include "test/client/stats/reference.h"

#include <algorithm>
#include <array>
#include <catch2/catch_message.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>

#include "client/stats/instruction_set.h"
#include "client/stats/statistics.h"
#include "proto/abi/statistics.h"
#include "test/client/stats/element_codec.h"
#include "test/client/stats/test_tensor.h"

namespace tensortap::testing {
namespace {

constexpr long double kNan = std::numeric_limits<long double>::quiet_NaN();
constexpr long double kTolerance = 1e-6L;
constexpr long double kWeightSketchTolerance = 1e-13L;

std::uint64_t Hash(std::uint64_t n) {
  n *= 0x9E3779B97F4A7C15;
  n = (n ^ (n >> 30)) * 0xBF58476D1CE4E5B9;
  n = (n ^ (n >> 27)) * 0x94D049BB133111EB;
  return n ^ (n >> 31);
}

std::uint64_t TableBit(std::uint64_t axis, std::uint64_t place) {
  return (Hash(3841 + (32 * (axis % 8)) + (place / 64)) >> (place % 64)) & 1;
}

std::uint64_t Factor(std::uint64_t axis, std::uint64_t index) {
  std::uint64_t factor = index < 1024 ? 1 : Hash(-((64 * (index / 1024)) + axis)) | 1;
  if (index % 1024 != 0) {
    auto z = static_cast<std::uint32_t>((1024 * axis) + (index % 1024));
    z = (z ^ (z >> 16)) * 0x85EBCA6B;
    z = (z ^ (z >> 13)) * 0xC2B2AE35;
    factor *= ((z ^ (z >> 16)) >> 1) | 1;
  }
  return factor;
}

std::uint64_t Number(const std::byte* bytes, std::size_t size) {
  const std::size_t width = std::min<std::size_t>(size, 4);
  std::uint64_t number = 0;
  for (std::size_t word = 0; word < size / width; ++word) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, bytes + (word * width), width);
    const std::uint64_t sign = std::uint64_t{1} << ((8 * width) - 1);
    number += ((bits ^ sign) - sign) * Factor(64, word);
  }
  return number;
}

struct Element {
  long double value;
  long double sketched;
};

Element Read(ElementType type, const std::byte* bytes) {
  const ElementType part = PartType(type);
  const long double real = Decode(part, bytes);
  if (!IsComplex(type)) return {.value = real, .sketched = real};
  const long double imaginary = Decode(part, bytes + ElementSize(part));
  // A magnitude is a double, so it can overflow.
  return {.value = static_cast<double>(std::sqrt((real * real) + (imaginary * imaginary))),
          .sketched = (real * std::cos(1.0L)) + (imaginary * std::sin(1.0L))};
}

struct Reference {
  long double max = -HUGE_VALL;
  long double min = HUGE_VALL;
  long double sum = 0;
  long double magnitudes = 0;  // This sums the finite elements only.
  long double squares = 0;
  std::uint64_t count = 0;
  std::uint64_t checksum = 0;
  std::uint64_t nans = 0;
  std::uint64_t infinities = 0;
  std::uint64_t zeros = 0;
  std::array<long double, kSketchBuckets> sketch = {};

  void Add(const Element& element, int sign, std::uint64_t bucket) {
    const long double value = element.value;
    ++count;
    if (std::isnan(value)) {
      ++nans;
      return;
    }
    max = std::max(max, value);
    min = std::min(min, value);
    sum += value;
    squares += value * value;
    zeros += value == 0 ? 1 : 0;
    infinities += std::isinf(value) ? 1 : 0;
    if (std::isinf(value)) return;
    magnitudes += std::abs(value);
    sketch[bucket % kSketchBuckets] += sign * element.sketched;
  }
};

Reference ComputeReference(const TestTensor& tensor) {
  Reference reference;
  ForEachElement(tensor.View(), [&](const Indices& indices, const std::byte* bytes) {
    int sign = 1;
    std::uint64_t bucket = 0;
    std::uint64_t term = Number(bytes, ElementSize(tensor.type));
    for (std::size_t axis = 0; axis < indices.size(); ++axis) {
      const std::int64_t index = indices[axis] + (tensor.origin.empty() ? 0 : tensor.origin[axis]);
      sign *= ReferenceSign(static_cast<int>(indices.size() - 1 - axis), index);
      bucket += index;
      term *= Factor(indices.size() - 1 - axis, index);
    }
    reference.Add(Read(tensor.type, bytes), sign, bucket);
    reference.checksum += term;
    if (tensor.type == ElementType::kFloat4E2M1X2) {
      const std::byte second = *bytes >> 4;
      reference.Add(Read(tensor.type, &second), sign, bucket + 8);
    }
  });
  if (reference.nans > 0) reference.max = reference.min = reference.sum = reference.squares = kNan;
  return reference;
}

long double ValueOf(ElementType type, Extreme extreme) {
  if (IsSignedInteger(type)) return extreme.signed_integer;
  if (IsFloating(PartType(type))) return extreme.real;
  return extreme.unsigned_integer;
}

bool IsClose(long double actual, long double expected, long double allowed) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (actual == expected || actual == static_cast<double>(expected)) return true;
  return std::isfinite(expected) && std::abs(actual - expected) <= allowed;
}

void RequireMatches(const TestTensor& tensor, const Statistics& actual, const Reference& expected,
                    long double sketch_tolerance = kTolerance) {
  const auto count = static_cast<long double>(expected.count);
  const long double step = std::numeric_limits<double>::denorm_min();
  // Only complex elements are rounded before they are summed.
  const bool rounded = IsComplex(tensor.type);
  const long double rounding = rounded ? 2 * step * count : step;
  const auto slack = [&](long double extreme) { return rounded ? step + (1e-15L * extreme) : 0; };
  const long double norm = std::sqrt(expected.squares);
  CAPTURE(actual.mean, expected.sum / count, actual.norm, norm, expected.max, expected.min);
  REQUIRE(actual.nan_count == expected.nans);
  REQUIRE(actual.inf_count == expected.infinities);
  REQUIRE(actual.zero_count == expected.zeros);
  if (IsFloating(PartType(tensor.type))) {
    REQUIRE(IsClose(actual.max.real, expected.max, slack(expected.max)));
    REQUIRE(IsClose(actual.min.real, expected.min, slack(expected.min)));
  } else {
    REQUIRE(ValueOf(tensor.type, actual.max) == expected.max);
    REQUIRE(ValueOf(tensor.type, actual.min) == expected.min);
  }
  const long double allowed = (kTolerance * expected.magnitudes) + rounding;
  REQUIRE(IsClose(actual.mean, expected.sum / count, (allowed / count) + step));
  REQUIRE(IsClose(actual.norm, norm, (kTolerance * norm) + rounding));
  if (expected.magnitudes > std::numeric_limits<double>::max()) return;  // The sketch may overflow.
  for (int bucket = 0; bucket < kSketchBuckets; ++bucket) {
    CAPTURE(bucket, actual.sketch[bucket], expected.sketch[bucket]);
    REQUIRE(IsClose(actual.sketch[bucket], expected.sketch[bucket],
                    (sketch_tolerance * expected.magnitudes) + rounding));
  }
}

void RequireMatches(const TestTensor& tensor, const WeightStatistics& actual,
                    const Reference& expected) {
  INFO("as a weight");
  REQUIRE(actual.checksum == expected.checksum);
  const bool is_finite = expected.nans + expected.infinities == 0;
  RequireMatches(tensor, actual.statistics, expected,
                 is_finite ? kWeightSketchTolerance : kTolerance);
}

}  // namespace

int ReferenceSign(int axis_from_last, std::int64_t index) {
  if (index == 0) return 1;
  const std::uint64_t axis = axis_from_last;
  const std::uint64_t segment = index / 1024;
  const std::uint64_t hash = Hash(4096 + (64 * segment) + axis);
  const std::uint64_t start = segment == 0 ? 128 * (axis / 8) : 16 * (hash % 64);
  const std::uint64_t flip = segment == 0 ? TableBit(axis, start) : hash >> 63;
  return flip == TableBit(axis, start + (index % 1024)) ? 1 : -1;
}

void RequireMatchesReference(const TestTensor& tensor) {
  const Reference expected = ComputeReference(tensor);
  for (const InstructionSet set : RunnableInstructionSets()) {
    INFO(InstructionSetName(set) << ", " << tensor.Describe());
    RequireMatches(tensor, ComputeStatistics(tensor.View(), set), expected);
    RequireMatches(tensor, ComputeWeightStatistics(tensor.View(), set), expected);
  }
}

void RequireMatchesReference(const TestTensor& tensor, const Statistics& actual) {
  INFO(tensor.Describe());
  RequireMatches(tensor, actual, ComputeReference(tensor));
}

void RequireMatchesReference(const TestTensor& tensor, const Statistics& actual,
                             const WeightStatistics& as_weight) {
  INFO(tensor.Describe());
  const Reference expected = ComputeReference(tensor);
  RequireMatches(tensor, actual, expected);
  RequireMatches(tensor, as_weight, expected);
}

}  // namespace tensortap::testing
