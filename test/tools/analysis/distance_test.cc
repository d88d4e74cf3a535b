// Tests the error that is measured between two tensors.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <cmath>

#include "test/tools/analysis/two_runs.h"

namespace tensortap::analysis {
namespace {

using Catch::Matchers::WithinRel;
using synthetic::RandomTensor;
using synthetic::Scaled;

TEST_CASE_METHOD(TwoRuns, "The distance is relative to the good run's norm", "[distance]") {
  const Tensor x = RandomTensor(1);

  CHECK(Measure(x, x).error() == 0);
  CHECK_THAT(Measure(x, Scaled(x, 2)).error(), WithinRel(1, 1e-4));
  CHECK_THAT(Measure(Scaled(x, 2), x).error(), WithinRel(0.5, 1e-4));
}

TEST_CASE_METHOD(TwoRuns, "The sketch sees reordered elements", "[distance]") {
  const Tensor x = RandomTensor(1);

  CHECK(Measure(x, Tensor(x.rbegin(), x.rend())).error() > 0.5);
}

TEST_CASE_METHOD(TwoRuns, "Another shape or a new NaN is a total difference", "[distance]") {
  const Distance shape = Measure({1, 2}, {1, 2, 0});
  const Distance nan = Measure({1, 2}, {1, NAN});

  CHECK(shape.kind == Distance::Kind::kShape);
  CHECK(shape.error() >= 1);
  CHECK(nan.kind == Distance::Kind::kNonFinite);
  CHECK(nan.error() >= 1);
}

}  // namespace
}  // namespace tensortap::analysis
