// Measures the statistics and checksum kernels: against a plain read of 256 MB, and for each call
// on the shapes of real training steps.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <functional>
#include <random>
#include <span>
#include <vector>

#include "client/stats/checksum.h"
#include "client/stats/instruction_set.h"
#include "client/stats/statistics.h"
#include "client/stats/tensor_view.h"
#include "proto/abi/statistics.h"
#include "test/bench/kernels/plain_read.h"
#include "test/client/stats/test_tensor.h"

namespace tensortap::testing {
namespace {

constexpr std::int64_t kBytes = std::int64_t{256} << 20;
constexpr std::size_t kWeightBytes = std::size_t{144} << 20;  // Each weight's size divides this.

// Turns a standard normal draw into an element's value.
using Values = long double (*)(long double);
long double Ordinary(long double draw) { return draw; }
long double Tens(long double draw) { return 10 * draw; }
long double Tiny(long double draw) { return 1e-20L * draw; }
long double Masked(long double draw) { return draw < 0 ? -HUGE_VALL : 0; }
long double Zeros(long double /*draw*/) { return 0; }

void FillMemory(std::span<std::byte> memory, ElementType type, Values values) {
  Random random(1);
  TestTensor sample = MakeContiguous(type, {1 << 14});
  Fill(sample, [&] { return values(std::normal_distribution<double>()(random)); });
  for (std::size_t at = 0; at < memory.size(); at += sample.storage.size()) {
    std::memcpy(&memory[at], sample.storage.data(), sample.storage.size());
  }
}

// The best time for one call of each candidate, in nanoseconds. They take turns, so that a noisy
// moment doesn't favour one.
std::vector<double> Race(std::int64_t calls, int rounds,
                         const std::vector<std::function<void()>>& candidates) {
  std::vector<double> best(candidates.size(), HUGE_VAL);
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t number = 0; number < candidates.size(); ++number) {
      const auto start = std::chrono::steady_clock::now();
      for (std::int64_t call = 0; call < calls; ++call) candidates[number]();
      const std::chrono::duration<double, std::nano> took =
          std::chrono::steady_clock::now() - start;
      best[number] = std::min(best[number], took.count() / static_cast<double>(calls));
    }
  }
  return best;
}

void MeasureTypes(std::span<std::byte> memory) {
  struct Case {
    const char* name;
    ElementType type;
    Values values;
  };
  using enum ElementType;
  const std::vector<Case> cases = {{"float32", kFloat32, Ordinary},
                                   {"float32, zeros", kFloat32, Zeros},
                                   {"float32, half -inf", kFloat32, Masked},
                                   {"float32, 1e-20", kFloat32, Tiny},
                                   {"bfloat16", kBfloat16, Ordinary},
                                   {"bfloat16, half -inf", kBfloat16, Masked},
                                   {"float16", kFloat16, Ordinary},
                                   {"float64", kFloat64, Ordinary},
                                   {"float8_e4m3fn", kFloat8E4M3, Ordinary},
                                   {"float8_e5m2", kFloat8E5M2, Ordinary},
                                   {"bool", kBool, Tens},
                                   {"int8", kInt8, Tens},
                                   {"int16", kInt16, Tens},
                                   {"int32", kInt32, Tens},
                                   {"int64", kInt64, Tens},
                                   {"complex32", kComplex32, Ordinary},
                                   {"complex64", kComplex64, Ordinary},
                                   {"complex128", kComplex128, Ordinary}};
  std::printf("%-24s %10s %16s %10s %14s\n", "256 MB of", "read GB/s", "statistics GB/s", "of read",
              "checksum GB/s");
  for (const Case& next : cases) {
    FillMemory(memory, next.type, next.values);
    const std::int64_t count = kBytes / static_cast<std::int64_t>(ElementSize(next.type));
    const std::int64_t stride = 1;
    const TensorView tensor = {
        .data = memory.data(), .type = next.type, .rank = 1, .shape = &count, .strides = &stride};
    const std::vector<double> times =
        Race(1, 5,
             {[&] { PlainRead(memory.data(), kBytes, /*prefetch=*/false); },
              [&] { PlainRead(memory.data(), kBytes, /*prefetch=*/true); },
              [&] { ComputeStatistics(tensor); }, [&] { ComputeChecksum(tensor); }});
    const double read = std::min(times[0], times[1]);
    std::printf("%-24s %10.1f %16.1f %9.0f%% %14.1f\n", next.name, kBytes / read, kBytes / times[2],
                100 * read / times[2], kBytes / times[3]);
  }
}

struct Layout {
  const char* name;
  Indices shape;
  Indices strides;
};

std::vector<Layout> Layouts() {
  return {{"[]", {}, {}},
          {"[64]", {64}, {1}},
          {"[2,32,1]", {2, 32, 1}, {32, 1, 1}},
          {"[64,64]", {64, 64}, {64, 1}},
          {"[128,64]", {128, 64}, {64, 1}},
          {"[2,32,64]", {2, 32, 64}, {2048, 64, 1}},
          {"[2,4,32,16] transposed", {2, 4, 32, 16}, {2048, 16, 64, 1}},
          {"[2,4,32,8] sliced", {2, 4, 32, 8}, {2048, 16, 64, 1}},
          {"[512,512,3,3]", {512, 512, 3, 3}, {4608, 9, 3, 1}},
          {"  channels_last", {512, 512, 3, 3}, {4608, 1, 1536, 512}},
          {"[64,3,7,7]", {64, 3, 7, 7}, {147, 49, 7, 1}},
          {"  channels_last", {64, 3, 7, 7}, {147, 1, 21, 3}},
          {"[8,512,3,3]", {8, 512, 3, 3}, {4608, 9, 3, 1}},
          {"  channels_last", {8, 512, 3, 3}, {4608, 1, 1536, 512}},
          {"  expanded", {8, 512, 3, 3}, {512, 1, 0, 0}},
          {"[8,128,12,12]", {8, 128, 12, 12}, {18432, 144, 12, 1}},
          {"[8,64,48,48]", {8, 64, 48, 48}, {147456, 2304, 48, 1}},
          {"  channels_last", {8, 64, 48, 48}, {147456, 1, 3072, 64}},
          {"[4,128,2048]", {4, 128, 2048}, {262144, 2048, 1}},
          {"  every other column", {4, 128, 1024}, {262144, 2048, 2}},
          {"[8192,512]", {8192, 512}, {512, 1}},
          {"  transposed", {512, 8192}, {1, 512}}};
}

// Each call reads another part of the memory, since a weight has left the cache by the next step.
void MeasureWeights(std::span<std::byte> memory) {
  FillMemory(memory, ElementType::kFloat32, Ordinary);
  std::printf("\n%-24s %12s %10s %12s %10s\n", "GB/s, from memory", "float32", "as weight",
              "bfloat16", "as weight");
  const std::vector<Layout> layouts = {{"[4194304]", {4194304}, {1}},
                                       {"[512,1536]", {512, 1536}, {1536, 1}},
                                       {"[8192,512]", {8192, 512}, {512, 1}},
                                       {"[512,512,3,3]", {512, 512, 3, 3}, {4608, 9, 3, 1}},
                                       {"  channels_last", {512, 512, 3, 3}, {4608, 1, 1536, 512}},
                                       {"[256,256,3,3]", {256, 256, 3, 3}, {2304, 9, 3, 1}},
                                       {"  channels_last", {256, 256, 3, 3}, {2304, 1, 768, 256}}};
  for (const Layout& layout : layouts) {
    const auto read_all = [&](ElementType type, bool as_weight) {
      return [&, type, as_weight] {
        TensorView tensor = {.type = type,
                             .rank = static_cast<int>(layout.shape.size()),
                             .shape = layout.shape.data(),
                             .strides = layout.strides.data()};
        const std::size_t bytes = tensor.ElementCount() * ElementSize(type);
        for (std::size_t at = 0; at + bytes <= kWeightBytes; at += bytes) {
          tensor.data = &memory[at];
          as_weight ? ComputeWeightStatistics(tensor, BestInstructionSet()).statistics
                    : ComputeStatistics(tensor);
        }
      };
    };
    using enum ElementType;
    const std::vector<double> times = Race(1, 5,
                                           {read_all(kFloat32, false), read_all(kFloat32, true),
                                            read_all(kBfloat16, false), read_all(kBfloat16, true)});
    std::printf("%-24s %12.1f %10.1f %12.1f %10.1f\n", layout.name, kWeightBytes / times[0],
                kWeightBytes / times[1], kWeightBytes / times[2], kWeightBytes / times[3]);
  }
}

void MeasureLayouts(std::span<std::byte> memory) {
  const std::span<std::byte> floats = memory.first(kBytes / 2);
  const std::span<std::byte> halves = memory.last(kBytes / 2);
  FillMemory(floats, ElementType::kFloat32, Ordinary);
  FillMemory(halves, ElementType::kBfloat16, Ordinary);
  std::printf("\n%-24s %9s %12s %10s %12s %10s\n", "ns a call, in cache", "elements", "float32",
              "checksum", "bfloat16", "checksum");
  for (const Layout& layout : Layouts()) {
    const TensorView wide = {.data = floats.data(),
                             .type = ElementType::kFloat32,
                             .rank = static_cast<int>(layout.shape.size()),
                             .shape = layout.shape.data(),
                             .strides = layout.strides.data()};
    TensorView narrow = wide;
    narrow.data = halves.data();
    narrow.type = ElementType::kBfloat16;
    const std::int64_t count = wide.ElementCount();
    const std::vector<double> times =
        Race(2 + (2'000'000 / (count + 500)), 9,
             {[&] { ComputeStatistics(wide); }, [&] { ComputeChecksum(wide); },
              [&] { ComputeStatistics(narrow); }, [&] { ComputeChecksum(narrow); }});
    std::printf("%-24s %9ld %12.0f %10.0f %12.0f %10.0f\n", layout.name, count, times[0], times[1],
                times[2], times[3]);
  }
}

}  // namespace
}  // namespace tensortap::testing

int main() {
  using tensortap::testing::kBytes;
  // Aligned to a cache line, as PyTorch's tensors are.
  std::vector<std::byte> storage(kBytes + 64);
  const std::size_t skip = (0 - reinterpret_cast<std::uintptr_t>(storage.data())) % 64;
  const std::span<std::byte> memory = std::span(storage).subspan(skip, kBytes);
  std::printf("Instruction set: %s\n\n",
              tensortap::InstructionSetName(tensortap::BestInstructionSet()));
  tensortap::testing::MeasureTypes(memory);
  tensortap::testing::MeasureWeights(memory);
  tensortap::testing::MeasureLayouts(memory);
}
