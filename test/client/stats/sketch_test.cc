#include <algorithm>
#include <catch2/catch_message.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "client/stats/statistics.h"
#include "client/stats/tensor_view.h"
#include "proto/abi/statistics.h"
#include "test/client/stats/reference.h"
#include "test/client/stats/test_tensor.h"

namespace tensortap::testing {
namespace {

using Sketch = std::vector<double>;

Sketch SketchOf(const TestTensor& tensor) {
  const Statistics statistics = ComputeStatistics(tensor.View());
  return {statistics.sketch, statistics.sketch + kSketchBuckets};
}

double Distance(const Sketch& left, const Sketch& right) {
  double squares = 0;
  for (int bucket = 0; bucket < kSketchBuckets; ++bucket) {
    squares += std::pow(left[bucket] - right[bucket], 2);
  }
  return std::sqrt(squares);
}

std::vector<float> NormalValues(std::int64_t count, Random& random) {
  std::vector<float> values(count);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  return values;
}

// Sums of small integers are exact, so sketches of them can be compared exactly.
void FillWithSmallIntegers(TestTensor& tensor, std::uint64_t seed) {
  Random random(seed);
  Fill(tensor, [&random] { return Between(-8, 8, random); });
}

std::vector<std::int8_t> Signs(int axis, std::int64_t first, std::int64_t count) {
  std::vector<std::int8_t> signs(count);
  SketchSigns(axis, first, count, signs.data());
  return signs;
}

TEST_CASE("The signs are the documented ones, begin with +1 and differ between axes") {
  std::set<std::vector<std::int8_t>> beginnings;
  for (int axis = 0; axis < kMaxTensorRank; ++axis) {
    CHECK(Signs(axis, 0, 1)[0] == 1);
    beginnings.insert(Signs(axis, 0, 24));
    for (const std::int64_t first : {std::int64_t{0}, (std::int64_t{1} << 50) - 700}) {
      std::vector<std::int8_t> expected;
      for (std::int64_t index = first; index < first + 2100; ++index) {
        expected.push_back(static_cast<std::int8_t>(ReferenceSign(axis, index)));
      }
      REQUIRE(Signs(axis, first, 2100) == expected);
    }
  }
  CHECK(beginnings.size() == kMaxTensorRank);
}

TEST_CASE("The signs along a long axis have no short period") {
  constexpr std::int64_t kLength = 1 << 18;
  const std::vector<std::int8_t> signs = Signs(0, 0, 2 * kLength);
  for (const std::int64_t lag : {1, 2, 16, 32, 64, 256, 1024, 2048, 4096, 65536, 1 << 18}) {
    std::int64_t agreement = 0;
    for (std::int64_t at = 0; at < kLength; ++at)
      agreement += signs[at] == signs[at + lag] ? 1 : -1;
    CAPTURE(lag);
    CHECK(std::abs(agreement) < kLength / 10);
  }
}

TEST_CASE("The sketch depends on neither strides, type nor leading axes of size 1") {
  Random random(1);
  for (int round = 0; round < 200; ++round) {
    Indices shape = RandomShape(20000, random);
    TestTensor plain = MakeContiguous(ElementType::kFloat32, shape);
    if (shape.size() < kMaxTensorRank) shape.insert(shape.begin(), 1);
    const ElementType type = round % 2 == 0 ? ElementType::kBfloat16 : ElementType::kInt64;
    TestTensor strided = MakeWithRandomStrides(type, shape, /*allow_expanded=*/false, random);
    FillWithSmallIntegers(plain, round);
    FillWithSmallIntegers(strided, round);

    INFO(strided.Describe());
    REQUIRE(SketchOf(strided) == SketchOf(plain));
  }
}

TEST_CASE("The sketches of shards add up to that of the whole") {
  Random random(2);
  for (int round = 0; round < 200; ++round) {
    const Indices shape = RandomShape(20000, random);
    if (shape.empty()) continue;
    TestTensor whole = MakeWithRandomStrides(ElementType::kFloat32, shape, true, random);
    FillWithSmallIntegers(whole, round);
    const std::size_t axis = random() % shape.size();
    TestTensor shard = whole;
    shard.origin.assign(shape.size(), 0);
    Sketch sum(kSketchBuckets);
    while (shard.origin[axis] < shape[axis]) {
      shard.shape[axis] = Between(1, shape[axis] - shard.origin[axis], random);
      const Sketch part = SketchOf(shard);
      for (int bucket = 0; bucket < kSketchBuckets; ++bucket) sum[bucket] += part[bucket];
      shard.origin[axis] += shard.shape[axis];
      shard.offset += shard.shape[axis] * shard.strides[axis] * 4;
    }

    INFO(whole.Describe());
    REQUIRE(sum == SketchOf(whole));
  }
}

TEST_CASE("The sketch sees a transpose") {
  Random random(3);
  for (const std::int64_t side : {2, 3, 4, 8, 16, 64, 200}) {
    TestTensor tensor = MakeFloats({side, side}, NormalValues(side * side, random));
    const Sketch before = SketchOf(tensor);
    std::swap(tensor.strides[0], tensor.strides[1]);

    CAPTURE(side);
    CHECK(Distance(SketchOf(tensor), before) > 0.05 * static_cast<double>(side));
  }
}

TEST_CASE("The sketch sees two stretches change places") {
  Random random(4);
  const std::vector<float> values = NormalValues(1 << 15, random);
  const Sketch before = SketchOf(MakeFloats({1 << 15}, values));
  for (std::int64_t length = 1; length <= 1 << 14; length *= 2) {
    std::vector<float> swapped = values;
    std::swap_ranges(swapped.begin(), swapped.begin() + length, swapped.begin() + length);

    CAPTURE(length);
    CHECK(Distance(SketchOf(MakeFloats({1 << 15}, swapped)), before) > 0.05 * std::sqrt(length));
  }
}

TEST_CASE("One wrong element moves the sketch by its error") {
  Random random(5);
  std::vector<float> values = NormalValues(100000, random);
  const Sketch before = SketchOf(MakeFloats({100, 1000}, values));
  values[54321] += 0.25F;

  CHECK(std::abs(Distance(SketchOf(MakeFloats({100, 1000}, values)), before) - 0.25) < 1e-3);
}

TEST_CASE("The sketch sees conjugation and negation") {
  const auto sketch_of = [](long double real, long double imaginary) {
    TestTensor tensor = MakeContiguous(ElementType::kComplex64, {});
    Fill(tensor, [&] { return std::exchange(real, imaginary); });
    return SketchOf(tensor);
  };

  CHECK(Distance(sketch_of(1, 2), sketch_of(1, -2)) > 1);
  CHECK(Distance(sketch_of(1, 2), sketch_of(-1, -2)) > 1);
}

TEST_CASE("The distance between sketches estimates that between tensors") {
  Random random(6);
  constexpr int kRounds = 60;
  for (const Indices& shape : {Indices{4608}, Indices{72, 64}, Indices{16, 32, 3, 3}}) {
    double mean_square = 0;
    for (int round = 0; round < kRounds; ++round) {
      std::vector<float> values = NormalValues(4608, random);
      const Sketch before = SketchOf(MakeFloats(shape, values));
      for (float& value : values) value += random() % 2 == 0 ? 0.01F : -0.01F;
      const double ratio =
          Distance(SketchOf(MakeFloats(shape, values)), before) / (0.01 * std::sqrt(4608));
      REQUIRE((ratio > 0.4 && ratio < 1.8));
      mean_square += ratio * ratio / kRounds;
    }
    CHECK(std::abs(mean_square - 1) < 0.15);
  }
}

}  // namespace
}  // namespace tensortap::testing
