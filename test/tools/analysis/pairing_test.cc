// Tests how one run's calls find their partners in the other.
#include <catch2/catch_test_macros.hpp>
#include <vector>

#include "test/tools/analysis/two_runs.h"
#include "tools/analysis/align/alignment.h"

namespace tensortap::analysis {
namespace {

using synthetic::RandomTensor;
using synthetic::Scaled;

TEST_CASE_METHOD(TwoRuns, "An inserted call shifts names but not partners", "[pairing]") {
  const Tensor x = RandomTensor(1);
  const Tensor other = RandomTensor(2);
  const auto a = Read(WriteStep(good, {{"Tensor.mul.0.forward", x, Scaled(x, 2), 2.0}}));
  const auto b = Read(WriteStep(bad, {{"Tensor.mul.0.forward", other, Scaled(other, 9), 9.0},
                                      {"Tensor.mul.1.forward", x, Scaled(x, 2), 2.0}}));
  const Mapping mapping;

  const Alignment alignment(*a, *b, mapping);

  CHECK(alignment.bad.IsUnpaired(0));
  CHECK(alignment.bad.partners[1] == 0);
}

TEST_CASE_METHOD(TwoRuns, "Synonyms and wrapped modules are paired", "[pairing]") {
  const Tensor x = RandomTensor(1);
  const Tensor y = RandomTensor(2);
  const auto a = Read(
      WriteStep(good, {{"Torch.matmul.0.forward", x, y}, {"Module.fc.Linear.forward.0", y, x}}));
  const auto b = Read(
      WriteStep(bad, {{"Torch.bmm.0.forward", x, y}, {"Module.module.fc.Linear.forward.0", y, x}}));
  const Mapping mapping;

  CHECK(Alignment(*a, *b, mapping).bad.partners == std::vector<Id>{0, 1});
}

}  // namespace
}  // namespace tensortap::analysis
