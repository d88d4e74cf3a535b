// Tests the judge on random forward passes, which two devices compute with different rounding.
#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "test/tools/analysis/arithmetic.h"
#include "test/tools/analysis/synthetic_program.h"
#include "test/tools/analysis/two_runs.h"

namespace tensortap::analysis {
namespace {

using synthetic::MatrixProduct;
using synthetic::Norm;
using synthetic::Perturbed;
using synthetic::Product;
using synthetic::Program;
using synthetic::RandomTensor;
using synthetic::Result;
using synthetic::RmsNorm;
using synthetic::Scaled;
using synthetic::Softmax;
using synthetic::Sum;
using synthetic::Tanh;

constexpr std::uint32_t kGraphs = 30;
constexpr std::size_t kDepth = 12;

// Returns the calls that the findings name.
std::multiset<std::string> NamedIn(const Comparison& result) {
  std::multiset<std::string> names;
  for (const Finding& finding : result.findings) names.insert(finding.place.name);
  return names;
}

struct Dtype {
  std::string_view name;
  int bits;        // The significand has this many bits.
  float rounding;  // A kernel's result has this error before it is stored.
};

// A float32 kernel also adds in float32, and the others add in more bits than they store.
constexpr std::array<Dtype, 3> kDtypes = {
    {{"torch.float32", 24, 1e-6F}, {"torch.float16", 11, 1e-4F}, {"torch.bfloat16", 8, 1e-3F}}};

Tensor Stored(Tensor tensor, const Dtype& dtype) {
  for (float& element : tensor) {
    int exponent = 0;
    const float digits = std::ldexp(std::frexp(element, &exponent), dtype.bits);
    element = std::ldexp(std::nearbyint(digits), exponent - dtype.bits);
  }
  return tensor;
}

// Maps the index of each faulty call to the error that the call adds.
using Faults = std::map<std::size_t, float>;

// The graph has two independent branches of kDepth calls, and then adds their results. Each call
// reads the one before, and may also read any earlier call of its branch.
class Graph {
 public:
  Graph(std::uint32_t seed, std::uint32_t device, Faults faults = {})
      : dtype_(kDtypes.at(seed % kDtypes.size())),
        structure_(seed),
        rounding_((2 * seed) + device + 1000),
        faults_(std::move(faults)),
        program_(std::string(dtype_.name)) {
    const Result left = AddBranch();
    const Result right = AddBranch();
    Compute("Torch.add", {left, right}, Sum(left.values, right.values));
  }

  void Write(const fs::path& path) const { program_.Write(path); }
  [[nodiscard]] const Result& operator[](std::size_t call) const { return results_.at(call); }

 private:
  Result Compute(std::string_view stem, const std::vector<Result>& inputs, const Tensor& exact) {
    Tensor result = Perturbed(exact, dtype_.rounding, rounding_());
    if (const auto fault = faults_.find(results_.size()); fault != faults_.end())
      result = Perturbed(result, fault->second, 7 + fault->first);
    return results_.emplace_back(program_.Call(stem, inputs, Stored(result, dtype_)));
  }

  Result NewTensor(float size) {
    return Program::Given(Stored(Scaled(RandomTensor(structure_()), size), dtype_));
  }

  Result AddCall(const Result& x, const Result& earlier) {
    switch (structure_() % 7) {
      case 0:
        return Compute("Torch.add", {x, earlier}, Sum(x.values, earlier.values));
      case 1:
        return Compute("Torch.mul", {x, earlier}, Product(x.values, earlier.values));
      case 2:
        return Compute("Torch.tanh", {x}, Tanh(x.values));
      case 3:
        return Compute("Torch.softmax", {x}, Softmax(x.values));
      case 4:
        return Compute("Functional.rms_norm", {x}, RmsNorm(x.values));
      default:
        const Result weight = NewTensor(0.5);
        return Compute("Torch.matmul", {x, weight}, MatrixProduct(x.values, weight.values));
    }
  }

  Result AddBranch() {
    std::vector<Result> branch = {NewTensor(2)};
    for (std::size_t depth = 0; depth < kDepth; ++depth)
      branch.push_back(AddCall(branch.back(), branch[structure_() % branch.size()]));
    return branch.back();
  }

  Dtype dtype_;
  std::mt19937 structure_;
  std::mt19937 rounding_;
  Faults faults_;
  Program program_;
  std::vector<Result> results_;
};

// The noise is the true error that the call's result has when neither device has a fault. It is at
// least the dtype's own rounding, even if both devices happened to round alike.
float HundredTimesNoise(std::uint32_t seed, std::size_t call) {
  const Tensor first = Graph(seed, 0)[call].values;
  const float noise = Norm(Sum(Graph(seed, 1)[call].values, Scaled(first, -1))) / Norm(first);
  return 100 * std::max(noise, std::ldexp(0.5F, -kDtypes.at(seed % kDtypes.size()).bits));
}

TEST_CASE_METHOD(TwoRuns, "Rounding alone never raises an alarm", "[property]") {
  for (std::uint32_t seed = 0; seed < kGraphs; ++seed) {
    CAPTURE(seed);
    Graph(seed, 0).Write(good);
    Graph(seed, 1).Write(bad);

    const Comparison result = Compare();

    CHECK(VerdictOf(result) == "agree");
    CHECK(NamedIn(result).empty());
    CHECK(result.pairs.front().compared == (2 * kDepth) + 1);
    CHECK(result.Results().last_result.value_or(0) > 0);
  }
}

TEST_CASE_METHOD(TwoRuns, "A fault of 100 times the noise is located", "[property]") {
  for (std::uint32_t seed = 0; seed < kGraphs; ++seed) {
    const std::size_t call = std::mt19937(seed)() % (2 * kDepth);
    CAPTURE(seed, call);
    const Graph faulty(seed, 1, {{call, HundredTimesNoise(seed, call)}});
    Graph(seed, 0).Write(good);
    faulty.Write(bad);

    const Comparison result = Compare();

    CHECK(NamedIn(result) == std::multiset{faulty[call].call});
  }
}

TEST_CASE_METHOD(TwoRuns, "Two independent faults are both listed", "[property]") {
  for (std::uint32_t seed = 0; seed < kGraphs; ++seed) {
    std::mt19937 random(seed);
    const std::size_t left = random() % kDepth;
    const std::size_t right = kDepth + (random() % kDepth);
    CAPTURE(seed, left, right);
    const Graph faulty(
        seed, 1, {{left, HundredTimesNoise(seed, left)}, {right, HundredTimesNoise(seed, right)}});
    Graph(seed, 0).Write(good);
    faulty.Write(bad);

    const Comparison result = Compare();

    CHECK(NamedIn(result) == std::multiset{faulty[left].call, faulty[right].call});
  }
}

}  // namespace
}  // namespace tensortap::analysis
