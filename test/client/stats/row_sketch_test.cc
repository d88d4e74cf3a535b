#include "client/stats/row_sketch.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <random>
#include <vector>

#include "test/client/stats/element_codec.h"
#include "test/client/stats/host_kernels.h"

namespace tensortap::testing {
namespace {

// Returns each row's sketch from the baseline kernel, the best one, and the GPU's.
std::vector<std::vector<RowSketch>> SketchInEveryWay(const RowsView& view) {
  std::vector<std::vector<RowSketch>> results(3, std::vector<RowSketch>(view.rows()));
  SketchRows(view, InstructionSet::kBaseline, results[0].data());
  SketchRows(view, BestInstructionSet(), results[1].data());
  SketchRowsOnHost({.view = view, .sketches = results[2].data()});
  return results;
}

TEST_CASE("Every kernel gives the row sketch that its definition gives", "[rows]") {
  const ElementType type =
      GENERATE(ElementType::kFloat32, ElementType::kBfloat16, ElementType::kFloat16);
  const std::int64_t runs = GENERATE(1, 3);
  const std::int64_t length = GENERATE(1, 13, 64, 2500);
  const std::int64_t size = type == ElementType::kFloat32 ? 4 : 2;
  // The runs lie outermost and the tokens come before the batch, with a gap after each run.
  const std::int64_t stride = length + 5;
  std::vector<std::byte> memory(runs * 6 * stride * size);
  std::mt19937 random(length);
  for (std::size_t at = 0; at < memory.size(); at += size)
    Encode(type, std::normal_distribution<double>()(random) * (at % 7 == 0 ? 1e-5 : 1),
           &memory[at]);
  const RowsView view = {
      memory.data(), type, {2, 3, runs, length}, {stride, 2 * stride, 6 * stride, 1}};

  const auto results = SketchInEveryWay(view);

  for (std::int64_t row = 0; row < view.rows(); ++row) {
    std::vector<std::complex<double>> buckets(kRowBuckets);
    double sum = 0;
    double squares = 0;
    for (std::int64_t column = 0; column < view.width(); ++column) {
      const std::int64_t at =
          view.OffsetOf(row) + (column / length * view.strides[2]) + (column % length);
      const auto value = static_cast<double>(Decode(type, &memory[at * size]));
      const double turns = static_cast<double>(column) * kRowTurn / kRowPeriod;
      buckets[column % kRowBuckets] += value * std::polar(1.0, 2 * std::numbers::pi * turns);
      sum += value;
      squares += value * value;
    }
    const double margin = 2e-6 * std::sqrt(squares);
    for (const std::vector<RowSketch>& result : results) {
      const RowSketch& sketch = result[row];
      for (int bucket = 0; bucket < kRowBuckets; ++bucket)
        CHECK(std::abs(std::complex<double>(sketch.real[bucket], sketch.imaginary[bucket]) -
                       buckets[bucket]) <= margin);
      CHECK(std::abs(sketch.sum - sum) <= margin);
      CHECK(std::abs(sketch.sum_of_squares - squares) <= 2e-6 * squares);
    }
  }
}

TEST_CASE("A NaN or an infinity shows in its own row alone", "[rows]") {
  const ElementType type =
      GENERATE(ElementType::kFloat32, ElementType::kBfloat16, ElementType::kFloat16);
  const std::size_t size = type == ElementType::kFloat32 ? 4 : 2;
  std::vector<std::byte> memory(size * 3 * 20);
  Encode(type, NAN, &memory[19 * size]);
  Encode(type, -HUGE_VALL, &memory[40 * size]);

  for (const auto& result : SketchInEveryWay({memory.data(), type, {1, 3, 1, 20}, {0, 20, 0, 1}})) {
    CHECK(std::isnan(result[0].sum_of_squares));
    CHECK(result[1].sum_of_squares == 0);
    CHECK(std::isinf(result[2].sum_of_squares));
  }
}

}  // namespace
}  // namespace tensortap::testing
