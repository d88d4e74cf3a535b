// Tests the verdict of a whole comparison, and the call that it names.
#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "test/tools/analysis/examples.h"
#include "test/tools/analysis/synthetic_step.h"
#include "test/tools/analysis/two_runs.h"

namespace tensortap::analysis {
namespace {

using synthetic::Chain;
using synthetic::Described;
using synthetic::Fault;
using synthetic::Forward;
using synthetic::kChainLength;
using synthetic::kFine;
using synthetic::kOther;
using synthetic::kSeeds;
using synthetic::RandomTensor;
using synthetic::ScaleAt;
using synthetic::Scaled;
using synthetic::SetElementAt;
using synthetic::Step;
using synthetic::WithForeachUpdate;

TEST_CASE_METHOD(TwoRuns, "Rounding agrees unless the comparison is exact", "[compare]") {
  const Records rounded = Chain(1, ScaleAt(3, 1.000001F));

  CHECK(VerdictOf(Compare(Chain(1), rounded)) == "agree");
  CHECK(FindingOf(Compare({.is_exact = true})).place.name == rounded[3].name);
}

TEST_CASE_METHOD(TwoRuns, "A finding says what differs in the call", "[compare]") {
  const Tensor x = RandomTensor(1);
  const Tensor other = RandomTensor(2);
  const std::string mul = "Tensor.mul.0.forward";
  const Records doubled = {{mul, x, Scaled(x, 2), 2.0}};
  const auto cause_of = [&](const Records& first, const Records& second) {
    return std::string(NameOf(FindingOf(Compare(first, second)).cause));
  };

  CHECK(cause_of(doubled, {{mul, x, Scaled(x, 3), 2.0}}) == "output");
  CHECK(cause_of(doubled, {{mul, x, Scaled(x, 3), 3.0}}) == "arguments");
  CHECK(cause_of(doubled, {{mul, other, Scaled(other, 2), 2.0}}) == "input");
  const std::string module = "Module.fc.Linear.forward.0";
  CHECK(cause_of({{module, x, Scaled(x, 2), {}, other}},
                 {{module, x, Scaled(x, 4), {}, Scaled(other, 2)}}) == "parameter");
}

TEST_CASE_METHOD(TwoRuns, "Another dtype differs unless dtypes are ignored", "[compare]") {
  Records narrow = Chain(1);
  narrow.back().dtype = "torch.bfloat16";

  CHECK(FindingOf(Compare(Chain(1), narrow)).place.name == narrow.back().name);
  CHECK(VerdictOf(Compare({.ignores_dtypes = true})) == "agree");
}

TEST_CASE_METHOD(TwoRuns, "A difference that a later call undoes is a rewrite", "[compare]") {
  const Tensor x = RandomTensor(1);
  const auto times_eight = [&x](float first) -> Records {
    return {{"Tensor.mul.0.forward", x, Scaled(x, first), first},
            {"Tensor.mul.1.forward", Scaled(x, first), Scaled(x, 8), 8 / first}};
  };

  const Comparison result = Compare(times_eight(2), times_eight(4));

  CHECK(VerdictOf(result) == "agree");
  CHECK(result.pairs.front().rewrites == std::vector<std::string>{"Tensor.mul.0.forward"});
}

TEST_CASE_METHOD(TwoRuns, "The finding names the step and rank that diverge first", "[compare]") {
  for (const int step : {0, 1, 2}) {
    for (const int rank : {0, 1}) {
      const bool is_faulty = step == 2 || (step == 1 && rank == 1);
      WriteStep(good, Chain(step), {step, rank, 2});
      WriteStep(bad, Chain(step, is_faulty ? ScaleAt(2, 2) : Fault()), {step, rank, 2});
    }
  }

  const Place place = FindingOf(Compare()).place;

  CHECK(place.step == 1);
  CHECK(place.rank == 1);
}

TEST_CASE_METHOD(TwoRuns, "A gap withholds agreement but not a finding", "[compare]") {
  WriteStep(good, Chain(2), {.step = 1});

  CHECK(VerdictOf(Compare(Chain(1), Chain(1))) == "no verdict");
  CHECK(VerdictOf(Compare(Chain(1), Chain(1, ScaleAt(2, 2)))) == "differ");
}

TEST_CASE_METHOD(TwoRuns, "Dumps without records give no verdict", "[compare][nan]") {
  CHECK(VerdictOf(Compare({}, {})) == "no verdict");
  CHECK(VerdictOf(SearchBad()) == "no verdict");
}

TEST_CASE_METHOD(TwoRuns, "Any finite dump agrees with itself and has no NaN", "[property]") {
  for (std::uint32_t seed = 0; seed < kSeeds; ++seed) {
    CAPTURE(seed);
    const Comparison result = Compare(Chain(seed), Chain(seed), {.is_exact = true});

    CHECK(VerdictOf(result) == "agree");
    CHECK(result.pairs.front().identical == kChainLength);
    CHECK(VerdictOf(SearchBad()) == "clean");
  }
}

TEST_CASE_METHOD(TwoRuns, "A large error is blamed on the call that made it", "[property]") {
  for (std::uint32_t seed = 0; seed < kSeeds; ++seed) {
    const std::size_t call = seed % kChainLength;
    const Records records = Chain(seed);
    CAPTURE(seed);
    for (const Fault& fault : {ScaleAt(call, 1.05F), ScaleAt(call, -1), SetElementAt(call, 100)}) {
      CHECK(FindingOf(Compare(records, Chain(seed, fault))).place.name == records[call].name);
    }
  }
}

TEST_CASE_METHOD(TwoRuns, "A foreach optimizer agrees only if its new weights do", "[compare]") {
  WithForeachUpdate(kOther).Write(good);

  WithForeachUpdate({3, 4.000001F}).Write(bad);
  CHECK(VerdictOf(Compare()) == "agree");

  WithForeachUpdate({3, 5}).Write(bad);
  CHECK(FindingOf(Compare()).parameter == "b");
}

TEST_CASE_METHOD(TwoRuns, "Compiled code is judged by its results", "[compare]") {
  const auto compiled = [](const Tensor& result) {
    return Step(Forward().Call("Compiled.f.0.forward", {Described(kFine)}, {Described(result)}));
  };
  compiled(kOther).Write(good);

  compiled(kOther).Write(bad);
  CHECK(VerdictOf(Compare()) == "agree");
  compiled({3, 4.000001F}).Write(bad);
  CHECK(VerdictOf(Compare()) == "agree");
  compiled({3, 5}).Write(bad);
  CHECK(FindingOf(Compare()).place.name == "Compiled.f.0.forward");
}

TEST_CASE_METHOD(TwoRuns, "Format 2 agrees with format 1, but the level state can't", "[compare]") {
  WriteStep(good,
            {{"Torch.relu.0.forward", kFine, kFine}, {"Torch.sqrt.0.forward", kFine, kOther}});

  WithForeachUpdate(kOther).Write(bad);
  CHECK(VerdictOf(Compare()) == "agree");

  Step("state").Loss(7).Write(bad);
  CHECK(VerdictOf(Compare()) == "no verdict");
  CHECK(Mentions(Compare().gaps, "no calls in common"));
}

}  // namespace
}  // namespace tensortap::analysis
