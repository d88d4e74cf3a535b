// Tests the verdict on bfloat16 gradients whose backward pass was not compared.
#include <catch2/catch_test_macros.hpp>
#include <cstdint>
#include <vector>

#include "absl/strings/str_cat.h"
#include "test/tools/analysis/arithmetic.h"
#include "test/tools/analysis/synthetic_state.h"
#include "test/tools/analysis/two_runs.h"

namespace tensortap::analysis {
namespace {

using synthetic::Perturbed;
using synthetic::RandomTensor;
using synthetic::Scaled;
using synthetic::StateOf;
using synthetic::Weight;

constexpr float kRate = 1e-3F;

struct GradientErrors {
  float usual = 0;
  float of_third = usual;
  float factor = 1;
};

std::vector<Weight> TrainedWith(const GradientErrors& errors) {
  std::vector<Weight> weights;
  for (std::uint32_t i = 0; i < 8; ++i) {
    const float error = i == 2 ? errors.of_third : errors.usual;
    const Tensor gradient = Scaled(Perturbed(RandomTensor(10 + i), error, i), errors.factor);
    weights.push_back({.name = absl::StrCat("w", i),
                       .value = RandomTensor(i),
                       .gradient = gradient,
                       .update = Scaled(gradient, -kRate),
                       .dtype = "torch.bfloat16"});
  }
  return weights;
}

struct NarrowTrainings : TwoRuns {
  [[nodiscard]] Comparison CompareGradients(const GradientErrors& errors) const {
    StateOf("SGD", kRate, TrainedWith({})).Write(good);
    StateOf("SGD", kRate, TrainedWith(errors)).Write(bad);
    return Compare();
  }
};

TEST_CASE_METHOD(NarrowTrainings, "An error that all gradients may have is a fault in one alone",
                 "[gradients]") {
  CHECK(VerdictOf(CompareGradients({.usual = 0.15F})) == "agree");

  const Finding finding = FindingOf(CompareGradients({.usual = 0.01F, .of_third = 0.35F}));

  CHECK(finding.cause == Cause::kGradient);
  CHECK(finding.parameter == "w2");
}

TEST_CASE_METHOD(NarrowTrainings, "Gradients that are a tenth too large don't agree",
                 "[gradients]") {
  CHECK(VerdictOf(CompareGradients({.usual = 0.02F, .factor = 1.02F})) == "agree");

  const Comparison result = CompareGradients({.usual = 0.02F, .factor = 1.1F});

  CHECK(VerdictOf(result) == "no verdict");
  CHECK(Mentions(result.gaps, "are 1.1 times the good run's"));
}

TEST_CASE_METHOD(NarrowTrainings, "Gradients that are a third off don't agree", "[gradients]") {
  const Comparison result = CompareGradients({.usual = 0.3F});

  CHECK(VerdictOf(result) == "no verdict");
  CHECK(Mentions(result.gaps, "The gradients differ by"));
}

}  // namespace
}  // namespace tensortap::analysis
