// Tests what a weight's checksum and sketch are for. statistics_test.cc and cuda_test.cc compare
// them with their definitions.
#include <algorithm>
#include <catch2/catch_message.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <random>
#include <set>
#include <vector>

#include "client/stats/checksum_factors.h"
#include "client/stats/instruction_set.h"
#include "client/stats/statistics.h"
#include "proto/abi/statistics.h"
#include "test/client/stats/test_tensor.h"

namespace tensortap::testing {
namespace {

WeightStatistics Measure(const TensorView& tensor) {
  return ComputeWeightStatistics(tensor, BestInstructionSet());
}

std::uint64_t ChecksumOf(const TestTensor& tensor) { return Measure(tensor.View()).checksum; }

TestTensor RandomBits(ElementType type, const Indices& shape, Random& random) {
  TestTensor tensor = MakeContiguous(type, shape);
  for (std::byte& byte : tensor.storage) byte = static_cast<std::byte>(random());
  return tensor;
}

void Flip(TestTensor& tensor, std::size_t bit) {
  tensor.storage[bit / 8] ^= std::byte{1} << (bit % 8);
}

TEST_CASE("Any one flipped bit changes a weight's checksum, and so do any two") {
  Random random(21);
  for (const ElementType type : AllTypes()) {
    TestTensor tensor = RandomBits(type, {3, 2, 5}, random);
    const std::uint64_t original = ChecksumOf(tensor);
    // The checksum is a sum, so two flips cancel only if their changes are opposite. Either bit may
    // have begun as a 1, so equal changes are ruled out too.
    std::set<std::uint64_t> changes = {0};
    for (std::size_t bit = 0; bit < 8 * tensor.storage.size(); ++bit) {
      Flip(tensor, bit);
      const std::uint64_t change = ChecksumOf(tensor) - original;
      Flip(tensor, bit);
      INFO(tensor.Describe() << " bit " << bit);
      REQUIRE(changes.insert(std::min(change, -change)).second);
    }
  }
}

TEST_CASE("Swapping two different elements changes a weight's checksum") {
  Random random(22);
  for (int round = 0; round < 2000; ++round) {
    const ElementType type = AllTypes()[random() % AllTypes().size()];
    TestTensor tensor = RandomBits(type, RandomShape(3000, random), random);
    const std::uint64_t original = ChecksumOf(tensor);
    const auto size = static_cast<std::int64_t>(ElementSize(type));
    const auto any_element = [&] {
      return tensor.storage.begin() + (size * Between(0, tensor.View().ElementCount() - 1, random));
    };
    const auto first = any_element();
    const auto second = any_element();
    if (std::equal(first, first + size, second)) continue;
    std::swap_ranges(first, first + size, second);
    INFO(tensor.Describe());
    REQUIRE(ChecksumOf(tensor) != original);
  }
}

TEST_CASE("No two of an axis's first indices have the same factor") {
  for (unsigned axis = 0; axis < 8; ++axis) {
    std::set<std::uint64_t> factors;
    for (std::uint64_t index = 0; index < 8192; ++index)
      factors.insert(stats::FactorAt(axis, index));
    CHECK(factors.size() == 8192);
  }
}

TEST_CASE("The checksums of a weight's shards add up to the weight's") {
  Random random(23);
  for (int round = 0; round < 300; ++round) {
    const ElementType type = AllTypes()[random() % AllTypes().size()];
    const TestTensor whole = RandomBits(type, RandomShape(20000, random), random);
    if (whole.shape.empty()) continue;
    const std::size_t axis = random() % whole.shape.size();
    const std::int64_t cut = Between(0, whole.shape[axis], random);
    TestTensor before = whole;
    TestTensor after = whole;
    before.shape[axis] = cut;
    after.shape[axis] -= cut;
    after.origin.resize(whole.shape.size());
    after.origin[axis] = cut;
    after.offset = cut * whole.strides[axis] * static_cast<std::int64_t>(ElementSize(type));
    INFO(after.Describe());
    REQUIRE(ChecksumOf(before) + ChecksumOf(after) == ChecksumOf(whole));
  }
}

TEST_CASE("The difference of a weight's sketches is the sketch of an update of 1e-6") {
  Random random(24);
  std::normal_distribution<float> normal;
  for (const Indices& shape : {Indices{400'000}, {700, 600}, {128, 300, 3, 3}}) {
    std::vector<float> before(MakeContiguous(ElementType::kFloat32, shape).View().ElementCount());
    std::vector<float> after = before;
    std::vector<float> update = before;
    for (std::size_t at = 0; at < before.size(); ++at) {
      before[at] = 1 + normal(random);
      after[at] = before[at] * (1 + (1e-6F * normal(random)));
      update[at] = after[at] - before[at];  // Floats this close subtract exactly.
    }
    const Statistics first = Measure(MakeFloats(shape, before).View()).statistics;
    const Statistics second = Measure(MakeFloats(shape, after).View()).statistics;
    const Statistics expected = Measure(MakeFloats(shape, update).View()).statistics;
    for (int bucket = 0; bucket < kSketchBuckets; ++bucket) {
      const double found = second.sketch[bucket] - first.sketch[bucket];
      CHECK(std::abs(found - expected.sketch[bucket]) < 1e-8 * expected.norm);
    }
  }
}

}  // namespace
}  // namespace tensortap::testing
