// Tests how far apart the runs' weights may be as a step begins, and their updates as it ends.
#include "tools/analysis/judge/weights.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <cmath>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "test/tools/analysis/arithmetic.h"
#include "test/tools/analysis/synthetic_state.h"
#include "test/tools/analysis/two_runs.h"
#include "tools/analysis/align/alignment.h"

namespace tensortap::analysis {
namespace {

using Catch::Matchers::WithinRel;
using synthetic::Perturbed;
using synthetic::RandomTensor;
using synthetic::Scaled;
using synthetic::StateOf;
using synthetic::Sum;
using synthetic::Weight;

constexpr float kRate = 1e-3F;
constexpr double kLimit = 4;

// Returns six matrices. Each has drifted by the given number of its own updates.
std::vector<Weight> Drifted(float usual, float of_third) {
  std::vector<Weight> weights;
  for (std::uint32_t i = 0; i < 6; ++i) {
    const Tensor update = Scaled(RandomTensor(10 + i), kRate);
    const Tensor drift = Scaled(RandomTensor(20 + i), kRate * (i == 2 ? of_third : usual));
    weights.push_back(
        {absl::StrCat("w", i), Sum(RandomTensor(i), drift), RandomTensor(30 + i), update});
  }
  return weights;
}

struct TwoTrainings : TwoRuns {
  [[nodiscard]] WeightVerdicts JudgeDrift(int step, float usual, float of_third) const {
    const auto a = Read(StateOf("Adam", kRate, Drifted(0, 0)).Write(good, {.step = step}));
    const auto b =
        Read(StateOf("Adam", kRate, Drifted(usual, of_third)).Write(bad, {.step = step}));
    const Mapping mapping;
    History history;
    return JudgeWeights(Alignment(*a, *b, mapping), Precision(*a, *b, {}), {}, kLimit, history);
  }

  [[nodiscard]] Comparison CompareUpdates(std::string_view optimizer, const Weight& first,
                                          const Weight& second, float second_rate = kRate) const {
    StateOf(optimizer, kRate, {first}).Write(good);
    StateOf(optimizer, second_rate, {second}).Write(bad);
    return Compare();
  }
};

// Returns a weight whose update is Adam's first, which has the same size in every element.
Weight SteppedBySign(const Tensor& gradient, float rate = kRate) {
  Tensor update = gradient;
  for (float& element : update) element = std::copysign(rate, -element);
  return {"w", RandomTensor(1), gradient, update};
}

TEST_CASE_METHOD(TwoTrainings, "Weights may drift apart only after earlier steps", "[weights]") {
  const WeightVerdicts late = JudgeDrift(50, 1, 1);
  CHECK(late.count == 6);
  CHECK(late.too_far == 0);
  CHECK_THAT(late.error, WithinRel(kRate, 0.3F));

  const WeightVerdicts first = JudgeDrift(0, 1, 1);
  CHECK(first.too_far == 6);
  CHECK_FALSE(first.standing_out);
}

TEST_CASE_METHOD(TwoTrainings, "Earlier steps don't excuse any drift", "[weights]") {
  CHECK(JudgeDrift(50, 100, 100).too_far == 6);
}

TEST_CASE_METHOD(TwoTrainings, "A drift that all may have is a fault in one alone", "[weights]") {
  CHECK(JudgeDrift(50, 5, 5).too_far == 0);

  const WeightVerdicts verdicts = JudgeDrift(50, 0.1F, 5);

  CHECK(verdicts.too_far == 1);
  REQUIRE(verdicts.standing_out);
  CHECK(verdicts.differing.at(verdicts.standing_out.value_or(0)).name == "w2");
}

TEST_CASE_METHOD(TwoTrainings, "The finding names the weight that differs", "[weights]") {
  StateOf("Adam", kRate, Drifted(0, 0)).Write(good);
  StateOf("Adam", kRate, Drifted(0, 5)).Write(bad);

  const Finding finding = FindingOf(Compare());

  CHECK(finding.cause == Cause::kParameter);
  CHECK(finding.parameter == "w2");
}

TEST_CASE_METHOD(TwoTrainings, "An update that its gradient doesn't explain is a fault",
                 "[updates]") {
  const Tensor gradient = RandomTensor(2);

  const Comparison result =
      CompareUpdates("Adam", SteppedBySign(gradient), SteppedBySign(gradient, 1.1F * kRate));

  CHECK(FindingOf(result).cause == Cause::kUpdate);
  CHECK(FindingOf(result).parameter == "w");
  CHECK_THAT(result.Results().updates.value_or(0), WithinRel(0.1, 0.01));
}

TEST_CASE_METHOD(TwoTrainings, "Another learning rate takes the blame for the updates",
                 "[updates]") {
  const Tensor gradient = RandomTensor(2);

  const Comparison result = CompareUpdates("Adam", SteppedBySign(gradient),
                                           SteppedBySign(gradient, 2 * kRate), 2 * kRate);

  REQUIRE(result.findings.size() == 1);
  CHECK(result.findings[0].cause == Cause::kSetting);
  CHECK(absl::StrContains(result.findings[0].summary, "learning rate"));
  REQUIRE(result.settings.size() == 1);
  CHECK(result.settings[0].name == "optimizer.groups.0.lr");
}

TEST_CASE_METHOD(TwoTrainings, "Noise may reverse an element's step in Adam, but not in SGD",
                 "[updates]") {
  Tensor first = RandomTensor(2);
  Tensor second = Perturbed(first, 1e-6F, 3);
  first[7] = 1e-7F;
  second[7] = -1e-7F;

  CHECK(VerdictOf(CompareUpdates("Adam", SteppedBySign(first), SteppedBySign(second))) == "agree");
  CHECK(FindingOf(CompareUpdates("SGD", SteppedBySign(first), SteppedBySign(second))).cause ==
        Cause::kUpdate);
}

}  // namespace
}  // namespace tensortap::analysis
