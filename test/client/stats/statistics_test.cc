#include "client/stats/statistics.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <catch2/catch_message.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cfenv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <random>
#include <utility>
#include <vector>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "client/stats/checksum.h"
#include "client/stats/instruction_set.h"
#include "client/stats/tensor_view.h"
#include "proto/abi/statistics.h"
#include "test/client/stats/element_codec.h"
#include "test/client/stats/reference.h"
#include "test/client/stats/test_tensor.h"

namespace tensortap::testing {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Returns how many zeros an element holds at most.
std::uint64_t ZerosIn(ElementType type) {
  if (type == ElementType::kFloat8E8M0) return 0;
  return type == ElementType::kFloat4E2M1X2 ? 2 : 1;
}

TEST_CASE("A small tensor has the statistics worked out on paper") {
  const Statistics result = ComputeStatistics(MakeFloats({2, 2}, {3, -4, -0.0F, 12}).View());

  CHECK(result.max.real == 12);
  CHECK(result.min.real == -4);
  CHECK(result.mean == 2.75);
  CHECK(result.norm == 13);
  CHECK(result.zero_count == 1);
}

TEST_CASE("Infinities of both signs give a NaN mean and an infinite norm") {
  const Statistics result = ComputeStatistics(MakeFloats({3}, {kInfinity, 1, -kInfinity}).View());

  CHECK(result.max.real == kInfinity);
  CHECK(result.min.real == -kInfinity);
  CHECK(std::isnan(result.mean));
  CHECK(result.norm == kInfinity);
  CHECK(result.inf_count == 2);
  CHECK(result.nan_count == 0);
}

TEST_CASE("A tensor with no elements is not read") {
  const Indices shape = {3, 0};
  const Indices strides = {0, 1};
  const TensorView tensor = {
      .type = ElementType::kFloat32, .rank = 2, .shape = shape.data(), .strides = strides.data()};

  CHECK(ComputeStatistics(tensor).norm == 0);
}

TEST_CASE("Random tensors of every type, layout and origin match the reference") {
  Random random(1);
  for (int round = 0; round < 150; ++round) {
    for (const ElementType type : AllTypes()) {
      const Indices shape = RandomShape(round % 5 == 0 ? 60000 : 3000, random);
      TestTensor tensor = MakeWithRandomStrides(type, shape, /*allow_expanded=*/true, random);
      if (round % 3 == 0) {
        for (std::size_t axis = 0; axis < shape.size(); ++axis) {
          tensor.origin.push_back((1024 * Between(0, 2, random) << Between(0, 40, random)) +
                                  Between(1000, 1030, random));
        }
      }
      FillRandomly(tensor, random);
      RequireMatchesReference(tensor);
    }
  }
}

TEST_CASE("Large tensors match the reference, with the same bits however their parts are shared") {
  const ParallelFor backwards = [](std::int64_t begin, std::int64_t end, std::int64_t /*grain*/,
                                   void (*body)(std::int64_t, std::int64_t, void*), void* context) {
    for (std::int64_t part = end; part > begin; --part) body(part - 1, part, context);
    return 0;
  };
  const std::vector<Indices> shapes = {
      {600'001}, {1031, 599}, {3, 40, 5000}, {8, 9, 10, 11, 12, 7}};
  Random random(11);
  for (const ElementType type :
       {ElementType::kBfloat16, ElementType::kFloat32, ElementType::kFloat64}) {
    for (int round = 0; round < 8; ++round) {
      const Indices& shape = shapes[round % shapes.size()];
      TestTensor tensor = MakeWithRandomStrides(type, shape, /*allow_expanded=*/round > 3, random);
      if (round % 3 == 0) tensor.origin.assign(shape.size(), 1000);
      FillRandomly(tensor, random);
      std::uint32_t checksum = 0;
      const Statistics shared =
          ComputeStatistics(tensor.View(), BestInstructionSet(), backwards, &checksum);
      REQUIRE(checksum == ComputeChecksum(tensor.View()));
      using Bytes = std::array<std::byte, sizeof(Statistics)>;
      REQUIRE(std::bit_cast<Bytes>(shared) ==
              std::bit_cast<Bytes>(ComputeStatistics(tensor.View())));

      const auto weight = ComputeWeightStatistics(tensor.View(), BestInstructionSet(), backwards);
      const auto alone = ComputeWeightStatistics(tensor.View(), BestInstructionSet());
      RequireMatchesReference(tensor, shared, weight);
      REQUIRE(std::bit_cast<Bytes>(weight.statistics) == std::bit_cast<Bytes>(alone.statistics));
    }
  }
}

TEST_CASE("A NaN or an infinity in one part of a large tensor counts as in a small one") {
  const auto with = [](float first, float last) {
    std::vector<float> values(1 << 20, 1);
    values.front() = first;
    values.back() = last;
    return MakeFloats({1 << 10, 1 << 10}, values);
  };
  for (const float first : {2.0F, kInfinity, -kInfinity, std::nanf("")}) {
    for (const float last : {kInfinity, std::nanf("")}) {
      const TestTensor tensor = with(first, last);
      RequireMatchesReference(tensor, ComputeStatistics(tensor.View()));
    }
  }
}

TEST_CASE("Small vectors and matrices match the reference") {
  Random random(5);
  for (int round = 0; round < 300; ++round) {
    const ElementType type =
        std::array{ElementType::kFloat32, ElementType::kBfloat16, ElementType::kFloat16}[round % 3];
    Indices shape = {Between(1, 70, random), Between(1, 70, random)};
    while (random() % 4 != 0 && shape.size() < kMaxTensorRank) {
      shape.insert(shape.begin() + Between(0, std::ssize(shape), random), 1);
    }
    TestTensor tensor = MakeContiguous(type, shape);
    FillRandomly(tensor, random);
    RequireMatchesReference(tensor);
  }
}

TEST_CASE("A tensor full of zeros has them all counted") {
  for (const ElementType type : AllTypes()) {
    TestTensor tensor = MakeContiguous(type, {70, 1001});
    Fill(tensor, [] { return -0.0L; });
    for (const InstructionSet set : RunnableInstructionSets()) {
      CHECK(ComputeStatistics(tensor.View(), set).zero_count == 70070 * ZerosIn(type));
    }
  }
}

TEST_CASE("Short innermost axes match the reference") {
  Random random(2);
  const std::vector<Indices> shapes = {{6, 300, 3, 3}, {64, 3, 7, 7}, {20, 7, 7, 3},    {9000, 2},
                                       {2, 1100, 15},  {700, 4, 8},   {200, 2, 2, 2, 2}};
  for (const Indices& shape : shapes) {
    for (const ElementType type : AllTypes()) {
      TestTensor tensor = MakeContiguous(type, shape);
      if (random() % 2 == 0) tensor.origin.assign(shape.size(), Between(1015, 1024, random));
      FillRandomly(tensor, random);
      RequireMatchesReference(tensor);
    }
  }
}

TEST_CASE("Values across the range of the 8-bit and 16-bit types are decoded exactly") {
  for (const ElementType type : AllTypes()) {
    const std::size_t size = ElementSize(type);
    if (size > 2) continue;
    TestTensor tensor = MakeContiguous(type, {17});
    for (unsigned bits = 0; bits < 1U << (8 * size); bits += size == 1 ? 1 : 31) {
      for (std::size_t at = 0; at < tensor.storage.size(); at += size) {
        std::memcpy(&tensor.storage[at], &bits, size);
      }
      RequireMatchesReference(tensor);
    }
  }
}

TEST_CASE("Huge and tiny finite values neither overflow nor vanish") {
  const std::vector<std::pair<ElementType, long double>> cases = {
      {ElementType::kFloat32, 1e38L},   {ElementType::kFloat32, 1e-40L},
      {ElementType::kFloat32, 1e-20L},  {ElementType::kBfloat16, 1e38L},
      {ElementType::kBfloat16, 1e-40L}, {ElementType::kFloat64, 1e308L},
      {ElementType::kFloat64, 1e-310L}, {ElementType::kComplex128, 1e-310L}};
  for (const auto& each : cases) {
    for (const std::int64_t count : {3, 40000}) {
      TestTensor tensor = MakeContiguous(each.first, {count});
      Fill(tensor, [&each] { return each.second; });
      RequireMatchesReference(tensor);
      CHECK(std::isfinite(ComputeStatistics(tensor.View()).mean));
      CHECK(ComputeStatistics(tensor.View()).norm > 0);
    }
  }
}

TEST_CASE("64-bit extremes that a double would round are exact") {
  constexpr std::int64_t kLarge = std::numeric_limits<std::int64_t>::max() - 2;
  TestTensor tensor = MakeContiguous(ElementType::kInt64, {5000});
  Fill(tensor, [index = 0]() mutable -> long double {
    ++index;
    if (index == 7 || index == 4500) return kLarge - (index == 7 ? 1 : 0);
    return index == 3000 ? -(std::int64_t{1} << 53) - 1 : index;
  });

  const Statistics result = ComputeStatistics(tensor.View());

  CHECK(result.max.signed_integer == kLarge);
  CHECK(result.min.signed_integer == -(std::int64_t{1} << 53) - 1);
}

TEST_CASE("Small values after a large one are not rounded away") {
  TestTensor tensor = MakeContiguous(ElementType::kFloat32, {16384});
  for (const long double small : {0x1p-24L, 0x1p-12L}) {
    Fill(tensor, [small, index = 0]() mutable { return index++ == 0 ? 1 : small; });
    RequireMatchesReference(tensor);
  }
}

TEST_CASE("Mean and norm stay within 1e-6 at a billion elements") {
  // The rows overlap, so all billion are read but they need little memory.
  constexpr std::int64_t kSide = 32000;
  TestTensor tensor = MakeTensor(ElementType::kFloat32, {kSide, kSide}, {1, 1});
  Random random(3);
  long double sum = 0;
  long double squares = 0;
  for (std::int64_t at = 0; at < (2 * kSide) - 1; ++at) {
    const float value = std::uniform_real_distribution<float>(0.1F, 0.1001F)(random);
    std::memcpy(&tensor.storage[at * sizeof(value)], &value, sizeof(value));
    const auto uses = static_cast<long double>(std::min(at + 1, (2 * kSide) - 1 - at));
    sum += uses * value;
    squares += uses * value * value;
  }

  for (const InstructionSet set : RunnableInstructionSets()) {
    const Statistics result = ComputeStatistics(tensor.View(), set);
    CHECK(std::abs((result.mean * kSide * kSide / sum) - 1) < 1e-6);
    CHECK(std::abs((result.norm / std::sqrt(squares)) - 1) < 1e-6);
  }
}

TEST_CASE("Counts go beyond 32 bits") {
  TestTensor tensor = MakeFloats({3}, {0, kInfinity, 0});
  tensor.shape = {100000, 100000, 3};
  tensor.strides = {0, 0, 1};

  const Statistics result = ComputeStatistics(tensor.View());

  CHECK(result.zero_count == 20'000'000'000);
  CHECK(result.inf_count == 10'000'000'000);
}

TEST_CASE("Nothing before or after a tensor is read") {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  void* mapping = mmap(nullptr, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(mapping != MAP_FAILED);
  std::byte* readable = static_cast<std::byte*>(mapping) + page;
  REQUIRE(mprotect(readable, page, PROT_READ) == 0);
  const std::int64_t stride = 1;
  for (const ElementType type : AllTypes()) {
    for (std::int64_t count = 1; count < 70; ++count) {
      for (const std::byte* data : {readable, readable + page - (count * ElementSize(type))}) {
        const TensorView tensor = {
            .data = data, .type = type, .rank = 1, .shape = &count, .strides = &stride};
        REQUIRE(ComputeChecksum(tensor) != 0);
        for (const InstructionSet set : RunnableInstructionSets()) {
          REQUIRE(ComputeStatistics(tensor, set).zero_count == count * ZerosIn(type));
          REQUIRE(ComputeWeightStatistics(tensor, set).checksum == 0);
        }
      }
    }
  }
  munmap(mapping, 3 * page);
}

// These are the modes that flush subnormals, as torch.set_flush_denormal sets them.
#ifdef __x86_64__
constexpr unsigned kFlushModes = 0x8040;
unsigned GetModes() { return _mm_getcsr() & 0xFFC0; }
void SetModes(unsigned modes) { _mm_setcsr(modes); }
#else
constexpr unsigned kFlushModes = 1U << 24;
unsigned GetModes() { return __builtin_arm_rsr64("fpcr"); }
void SetModes(unsigned modes) { __builtin_arm_wsr64("fpcr", modes); }
#endif

TEST_CASE("The thread's floating-point modes neither change a result nor are changed") {
  Random random(4);
  for (const ElementType type : AllTypes()) {
    TestTensor tensor = MakeContiguous(type, {7, 33});
    Fill(tensor, [&] { return Between(-99, 99, random) * SmallestPositive(PartType(type)); });
    const Statistics usual = ComputeStatistics(tensor.View());
    std::fenv_t saved;
    std::fegetenv(&saved);
    SetModes(GetModes() | kFlushModes);
    const unsigned before = GetModes();

    const Statistics flushed = ComputeStatistics(tensor.View());

    const unsigned after = GetModes();
    std::fesetenv(&saved);
    INFO(tensor.Describe());
    CHECK(after == before);
    CHECK(ExtendCrc32(0, &flushed, sizeof(flushed)) == ExtendCrc32(0, &usual, sizeof(usual)));
  }
}

}  // namespace
}  // namespace tensortap::testing
