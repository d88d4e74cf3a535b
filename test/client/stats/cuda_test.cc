// Tests the CUDA kernel's arithmetic and bookkeeping, on the host. test/pytorch/test_cuda.py needs
// a GPU.
#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "client/cuda/plan.h"
#include "client/cuda/reducer.h"
#include "proto/abi/statistics.h"
#include "test/client/stats/reference.h"
#include "test/client/stats/simulated_gpu.h"
#include "test/client/stats/test_tensor.h"

namespace tensortap::testing {
namespace {

constexpr std::array kPackedTypes = {ElementType::kFloat32, ElementType::kBfloat16,
                                     ElementType::kFloat16};

cuda::Stream StreamNumber(std::uintptr_t number) { return reinterpret_cast<cuda::Stream>(number); }

struct Rig {
  explicit Rig(std::uint32_t max_blocks = 4)
      : reducer(std::make_unique<SimulatedGpu>(max_blocks)),
        gpu(static_cast<SimulatedGpu&>(reducer.gpu())) {}

  // The result is empty if the kernel refuses the tensor.
  cuda::Result Reduce(const TestTensor& tensor, cuda::Stream stream = nullptr,
                      bool is_weight = false) {
    cuda::Job job;
    cuda::Result result;
    if (cuda::PlanJob(tensor.View(), gpu.max_blocks(), job, is_weight)) {
      reducer.Reduce(stream, std::array<const cuda::Job*, 1>{&job}, {&result, 1});
    }
    return result;
  }

  void RequireRight(const TestTensor& tensor) {
    const cuda::Result result = Reduce(tensor);
    const cuda::Result weight = Reduce(tensor, nullptr, /*is_weight=*/true);
    reducer.Wait();
    REQUIRE_FALSE(result.empty());
    RequireMatchesReference(tensor, *result.Peek(),
                            {.statistics = *weight.Peek(), .checksum = weight.checksum()});
  }

  cuda::Reducer reducer;
  SimulatedGpu& gpu;
};

// A framework's elements are aligned to their size, though not to a vector's.
void Realign(TestTensor& tensor, Random& random) {
  const auto size = static_cast<std::int64_t>(ElementSize(tensor.type));
  const std::int64_t shift =
      ((size - (tensor.offset % size)) % size) + (random() % 2 * size * Between(0, 7, random));
  tensor.storage.insert(tensor.storage.begin(), shift, std::byte{0xFF});
  tensor.offset += shift;
}

void GiveAnOrigin(TestTensor& tensor, Random& random) {
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    tensor.origin.push_back((1024 * Between(0, 2, random) << Between(0, 40, random)) +
                            Between(1000, 1030, random));
  }
}

TEST_CASE("The CUDA kernel matches the reference for every type, layout and origin") {
  Random random(11);
  for (int round = 0; round < 60; ++round) {
    Rig rig(Between(1, 9, random));
    for (const ElementType type : AllTypes()) {
      const Indices shape = RandomShape(round % 5 == 0 ? 30000 : 2000, random);
      if (std::ranges::count_if(shape, [](auto size) { return size > 1; }) > cuda::kMaxAxes)
        continue;
      TestTensor tensor = MakeWithRandomStrides(type, shape, /*allow_expanded=*/true, random);
      Realign(tensor, random);
      if (round % 3 == 0) GiveAnOrigin(tensor, random);
      FillRandomly(tensor, random);
      rig.RequireRight(tensor);
    }
  }
}

TEST_CASE("The CUDA kernel matches the reference on rows that it reads as vectors") {
  Random random(12);
  for (int round = 0; round < 150; ++round) {
    const std::array<Indices, 5> shapes = {{
        {Between(2048, 70000, random)},
        {Between(2, 3, random), Between(2048, 40000, random)},
        {Between(17, 40, random), Between(2048, 2100, random)},
        {Between(1, 2200, random), 8 * Between(1, 4, random)},
        {Between(1, 3, random), Between(1, 150, random), Between(1, 9, random), 16},
    }};
    TestTensor tensor = MakeContiguous(kPackedTypes[round % 3], shapes[round % 5]);
    if (random() % 2 == 0) Realign(tensor, random);
    if (random() % 2 == 0) GiveAnOrigin(tensor, random);
    FillRandomly(tensor, random);
    Rig(Between(1, 20, random)).RequireRight(tensor);
  }
}

TEST_CASE("The CUDA kernel refuses a misaligned tensor, and one of too many axes") {
  Rig rig;
  CHECK(rig.Reduce(MakeTensor(ElementType::kFloat32, {5}, {1}, /*misalignment=*/2)).empty());
  CHECK(rig.Reduce(MakeContiguous(ElementType::kFloat32, Indices(cuda::kMaxAxes + 1, 2))).empty());
  CHECK_FALSE(rig.Reduce(MakeContiguous(ElementType::kFloat32, Indices(30, 1))).empty());
}

TEST_CASE("One launch serves several tensors") {
  Random random(13);
  Rig rig;
  std::array<TestTensor, cuda::kMaxJobs> tensors;
  std::array<cuda::Job, cuda::kMaxJobs> jobs{};
  std::array<const cuda::Job*, cuda::kMaxJobs> pointers{};
  for (int index = 0; index < cuda::kMaxJobs; ++index) {
    tensors[index] = MakeContiguous(AllTypes()[2 * index], {1 + (40 * index), 72});
    FillRandomly(tensors[index], random);
    REQUIRE(cuda::PlanJob(tensors[index].View(), rig.gpu.max_blocks(), jobs[index]));
    pointers[index] = &jobs[index];
  }
  std::array<cuda::Result, cuda::kMaxJobs> results;

  rig.reducer.Reduce(nullptr, pointers, results);
  rig.reducer.Wait();

  CHECK(rig.gpu.reductions == 1);
  for (int index = 0; index < cuda::kMaxJobs; ++index) {
    RequireMatchesReference(tensors[index], *results[index].Peek());
  }
}

TEST_CASE("Jobs are the same only if their sketches must be") {
  const TestTensor tensor = MakeContiguous(ElementType::kFloat32, {6, 6});
  const auto same_as = [&](const Indices& shape, const Indices& strides, const Indices& origin) {
    TensorView other = tensor.View();
    other.rank = static_cast<int>(shape.size());
    other.shape = shape.data();
    other.strides = strides.data();
    other.origin = origin.data();
    cuda::Job first;
    cuda::Job second;
    return cuda::PlanJob(tensor.View(), 4, first) && cuda::PlanJob(other, 4, second) &&
           cuda::AreSame(first, second);
  };
  CHECK(same_as({1, 6, 6}, {36, 6, 1}, {0, 0, 0}));
  CHECK_FALSE(same_as({6, 6}, {1, 6}, {0, 0}));
  CHECK_FALSE(same_as({6, 1, 6}, {6, 6, 1}, {0, 0, 0}));
  CHECK_FALSE(same_as({1, 6, 6}, {36, 6, 1}, {1, 0, 0}));
}

TEST_CASE("Results arrive without a wait, on streams that run at their own pace, in fixed memory") {
  Random random(14);
  Rig rig;
  std::vector<TestTensor> tensors;
  tensors.reserve(50);
  for (int number = 0; number < 50; ++number) {
    tensors.push_back(MakeFloats({1}, {static_cast<float>(number)}));
  }
  std::deque<std::pair<cuda::Result, std::int64_t>> awaited;
  int early_allocations = 0;
  rig.reducer.NoteLasting(StreamNumber(2));
  for (int call = 0; call < 12000; ++call) {
    // Stream 2 is used once, and must not hold up the others.
    const std::int64_t number = Between(0, 49, random);
    awaited.emplace_back(rig.Reduce(tensors[number], StreamNumber(call == 0 ? 2 : random() % 2)),
                         number);
    if (random() % 20 == 0) rig.gpu.CatchUp(StreamNumber(random() % 3));
    for (; !awaited.empty() && awaited.front().first.Peek() != nullptr; awaited.pop_front()) {
      REQUIRE(awaited.front().first.Peek()->max.real ==
              static_cast<double>(awaited.front().second));
    }
    if (call == 100) early_allocations = rig.gpu.allocations;
  }
  CHECK(awaited.size() < 1000);
  CHECK(rig.gpu.waits == 0);
  CHECK(rig.gpu.allocations == early_allocations);
}

TEST_CASE("A stream that is being captured is left alone until the capture ends") {
  Rig rig;
  const TestTensor tensor = MakeFloats({2}, {3, 4});
  rig.reducer.NoteLasting(StreamNumber(1));
  const cuda::Result before = rig.Reduce(tensor, StreamNumber(1));
  rig.gpu.capturing = {StreamNumber(1)};

  for (std::size_t call = 0; call <= cuda::Reducer::kOrdersPerPage; ++call) rig.Reduce(tensor);
  rig.reducer.Wait();
  CHECK(before.Peek() == nullptr);

  rig.gpu.capturing = {};
  rig.reducer.Wait();
  CHECK(before.Peek()->norm == 5);
}

TEST_CASE("A stream may be destroyed as soon as its work is queued") {
  Rig rig;
  const TestTensor tensor = MakeFloats({2}, {3, 4});
  std::vector<cuda::Result> results;
  for (std::uintptr_t stream = 1; stream <= 3; ++stream) {
    // Each stream fills more than a page, and so does the default stream after it.
    for (const std::uintptr_t number : {stream, std::uintptr_t{0}}) {
      for (std::size_t call = 0; call < cuda::Reducer::kOrdersPerPage + 5; ++call) {
        results.push_back(rig.Reduce(tensor, StreamNumber(number)));
      }
      rig.gpu.destroyed.insert(StreamNumber(stream));
    }
    if (stream != 1) rig.reducer.Wait();
  }

  for (const cuda::Result& result : results) {
    REQUIRE(result.Peek() != nullptr);
    CHECK(result.Peek()->norm == 5);
  }
}

}  // namespace
}  // namespace tensortap::testing
