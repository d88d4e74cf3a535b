// Tests what becomes of a difference on its way to the step's results.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <string>
#include <vector>

#include "test/tools/analysis/arithmetic.h"
#include "test/tools/analysis/synthetic_program.h"
#include "test/tools/analysis/two_runs.h"
#include "tools/analysis/constants/constants.h"

namespace tensortap::analysis {
namespace {

using synthetic::kSide;
using synthetic::MatrixProduct;
using synthetic::Perturbed;
using synthetic::Program;
using synthetic::RandomTensor;
using synthetic::Result;
using synthetic::Scaled;
using synthetic::Softmax;
using synthetic::Sum;
using synthetic::Tanh;

// Records a tanh whose result is off by `error`, and returns that result.
Result FaultyTanh(Program& program, float error) {
  const Result x = Program::Given(RandomTensor(1));
  return program.Call("Torch.tanh", {x}, Perturbed(Tanh(x.values), error, 2));
}

TEST_CASE_METHOD(TwoRuns, "A difference that vanishes along the edges is a rewrite",
                 "[suspicions]") {
  // A softmax gives the same result whatever is first added to all its inputs.
  const auto write = [](const fs::path& path, float shift) {
    Program program;
    const Result x = Program::Given(RandomTensor(1));
    const Result shifted =
        program.Call("Torch.add", {x}, Sum(x.values, Tensor(x.values.size(), shift)), shift);
    program.Call("Torch.softmax", {shifted}, Softmax(shifted.values));
    program.Write(path);
  };
  write(good, -1);
  write(bad, -2);

  const Comparison result = Compare();

  CHECK(VerdictOf(result) == "agree");
  CHECK(result.pairs.front().rewrites == std::vector<std::string>{"Torch.add.0.forward"});
}

TEST_CASE_METHOD(TwoRuns, "A difference that is only diluted is still a fault", "[suspicions]") {
  const auto write = [](const fs::path& path, float error) {
    Program program;
    const Result small = FaultyTanh(program, error);
    const Result large = Program::Given(Scaled(RandomTensor(3), 1e4));
    program.Call("Torch.add", {small, large}, Sum(small.values, large.values));
    program.Write(path);
  };
  write(good, 0);
  write(bad, 0.01F);

  const Comparison result = Compare();

  CHECK(result.Results().last_result.value_or(1) < kFloat32Rounding);
  CHECK(FindingOf(result).place.name == "Torch.tanh.0.forward");
  CHECK(FindingOf(result).reaches == "Torch.add.0.forward");
}

TEST_CASE_METHOD(TwoRuns, "A difference that a NaN swallows is still a fault", "[suspicions]") {
  const auto write = [](const fs::path& path, float error) {
    Program program;
    const Result finite = FaultyTanh(program, error);
    Tensor weight = RandomTensor(3);
    std::fill_n(weight.begin(), kSide, NAN);
    program.Call("Torch.matmul", {finite, Program::Given(weight)},
                 MatrixProduct(finite.values, weight));
    program.Write(path);
  };
  write(good, 0);
  write(bad, 0.01F);

  CHECK(FindingOf(Compare()).place.name == "Torch.tanh.0.forward");
}

TEST_CASE_METHOD(TwoRuns, "Cancellation excuses an error that a fault would have", "[suspicions]") {
  // The first result has rounding, and the second has an error of about 0.001.
  const auto write = [](const fs::path& path, bool is_noisy, bool cancels) {
    Program program;
    const Tensor exact = Tanh(RandomTensor(1));
    const Result noisy = FaultyTanh(program, is_noisy ? 1e-6F : 0);
    const Result other = Program::Given(Scaled(exact, cancels ? -0.999F : 1));
    const Tensor sum = Sum(noisy.values, other.values);
    program.Call("Torch.add", {noisy, other}, Perturbed(sum, is_noisy && !cancels ? 1e-3F : 0, 4));
    program.Write(path);
  };
  for (const bool cancels : {true, false}) {
    write(good, false, cancels);
    write(bad, true, cancels);
    const Comparison result = Compare();

    CHECK(result.Results().last_result.value_or(0) > 5e-4);
    CHECK(VerdictOf(result) == (cancels ? "agree" : "differ"));
  }
}

TEST_CASE_METHOD(TwoRuns, "A finding that is set aside uncovers the next", "[suspicions]") {
  const auto write = [](const fs::path& path, float error) {
    Program program;
    FaultyTanh(program, error);
    const Result x = Program::Given(RandomTensor(5));
    program.Call("Torch.softmax", {x}, Perturbed(Softmax(x.values), error, 6));
    program.Write(path);
  };
  write(good, 0);
  write(bad, 0.01F);
  ComparisonOptions options;

  options.set_aside = {"tanh"};
  const Comparison result = CompareWith(options);
  CHECK(FindingOf(result).place.name == "Torch.softmax.0.forward");
  REQUIRE(result.set_aside.size() == 1);
  CHECK(result.set_aside[0].place.name == "Torch.tanh.0.forward");

  options.set_aside = {"tanh", "softmax"};
  CHECK(VerdictOf(CompareWith(options)) == "agree");
}

}  // namespace
}  // namespace tensortap::analysis
