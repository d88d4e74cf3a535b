// Tests the search for the origin of a NaN or an Inf.
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "test/tools/analysis/examples.h"
#include "test/tools/analysis/synthetic_step.h"
#include "test/tools/analysis/two_runs.h"

namespace tensortap::analysis {
namespace {

using synthetic::Chain;
using synthetic::Described;
using synthetic::Forward;
using synthetic::From;
using synthetic::kChainLength;
using synthetic::kFine;
using synthetic::kInf;
using synthetic::kNan;
using synthetic::kOther;
using synthetic::kSeeds;
using synthetic::SetElementAt;
using synthetic::Step;
using synthetic::Viewed;
using synthetic::WithForeachUpdate;

TEST_CASE_METHOD(TwoRuns, "A mask's infinities are not reported", "[nan]") {
  WriteStep(bad, {{"Functional.softmax.0.forward", {0, -INFINITY}, {1, 0}}});

  const NanSearch result = SearchBad();

  CHECK(VerdictOf(result) == "clean");
  CHECK(result.masks == 1);
}

TEST_CASE_METHOD(TwoRuns, "A NaN that is replaced gets only a note", "[nan]") {
  WriteStep(bad, {{"Torch.sqrt.0.forward", {4, -1}, {2, NAN}},
                  {"Torch.nan_to_num.0.forward", {2, NAN}, {2, 0}}});

  const NanSearch result = SearchBad();

  CHECK(VerdictOf(result) == "clean");
  CHECK(Mentions(result.notes, "Torch.sqrt.0.forward"));
}

TEST_CASE_METHOD(TwoRuns, "An Inf is reported though a division hides it", "[nan]") {
  WriteStep(bad, {{"Torch.exp.0.forward", {0, 99}, {1, INFINITY}},
                  {"Torch.reciprocal.0.forward", {1, INFINITY}, {1, 0}}});

  const NanOrigin origin = OriginOf(SearchBad());

  CHECK(origin.what == "Inf");
  CHECK(origin.place.name == "Torch.exp.0.forward");
  CHECK(origin.reaches == "Torch.reciprocal.0.forward");
}

TEST_CASE_METHOD(TwoRuns, "A NaN in the data is blamed on the input", "[nan]") {
  WriteStep(bad, {{"Tensor.mul.0.forward", {1, NAN}, {2, NAN}, 2.0}});

  CHECK(OriginOf(SearchBad()).kind == NanOrigin::Kind::kInput);
}

TEST_CASE_METHOD(TwoRuns, "A missing rank withholds a clean answer", "[nan]") {
  WriteStep(bad, Chain(1), {.rank = 0, .world_size = 2});

  CHECK(VerdictOf(SearchBad()) == "no verdict");
}

TEST_CASE_METHOD(TwoRuns, "A NaN is traced to the call that made it", "[property]") {
  for (std::uint32_t seed = 0; seed < kSeeds; ++seed) {
    const std::size_t call = seed % kChainLength;
    const Records records = Chain(seed, SetElementAt(call, NAN));
    CAPTURE(seed);

    CHECK(FindingOf(Compare(Chain(seed), records)).place.name == records[call].name);
    CHECK(OriginOf(SearchBad()).place.name == records[call].name);
  }
}

TEST_CASE_METHOD(TwoRuns, "A NaN is found whatever the edges say", "[property]") {
  const std::vector<std::string> names = {"Op.Tensor.view.0.forward", "Function.F.0.forward",
                                          "Module.a.A.forward.0",     "Torch.mul.0.forward",
                                          "Torch.mul.0.backward",     "Inductor.k.0.forward"};
  for (std::uint32_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto any_tensor = [&] {
      const std::string marks = From({names[random() % 6], names[random() % 6]});
      return random() % 2 == 0 ? Viewed(marks) : Described(random() % 2 == 0 ? kNan : kFine, marks);
    };
    Step step;
    for (const std::string& name : names) step.Call(name, {any_tensor()}, {any_tensor()});
    step.Loss(NAN).Write(bad);

    CHECK(VerdictOf(SearchBad()) == "found");
  }
}

TEST_CASE_METHOD(TwoRuns, "A NaN is followed through views without statistics", "[nan]") {
  Step step;
  step.Call("Op.kernels.root.0.forward", {Described(kFine)}, {Described(kNan)})
      .Call("Op.Tensor.view.0.forward", {Viewed(From("Op.kernels.root.0.forward"))}, {Viewed()});
  const std::string view = From("Op.Tensor.view.0.forward");

  Step(step).Call("Torch.sum.0.forward", {Described({NAN}, view)}, {Described({NAN})}).Write(bad);
  CHECK(OriginOf(SearchBad()).place.name == "Op.kernels.root.0.forward");

  // The view leaves the NaN out.
  step.Call("Torch.sum.0.forward", {Described({1}, view)}, {Described({1})}).Write(bad);
  CHECK(VerdictOf(SearchBad()) == "clean");
}

TEST_CASE_METHOD(TwoRuns, "A tensor that changed after its producer is a finding", "[nan]") {
  Forward()
      .Call("Torch.exp.0.forward", {Described(kNan, From("Torch.sqrt.0.forward"))},
            {Described(kNan)})
      .Write(bad);

  const NanOrigin origin = OriginOf(SearchBad());

  CHECK(origin.kind == NanOrigin::Kind::kChanged);
  CHECK(origin.place.name == "Torch.exp.0.forward");
  CHECK(absl::StrContains(origin.summary, "finite when Torch.sqrt.0.forward"));
}

TEST_CASE_METHOD(TwoRuns, "Unwritten memory counts only once a call computes with it", "[nan]") {
  const std::string junk = Described(kNan, R"("unwritten":true)");

  Forward().Call("Op.Tensor.clone.0.forward", {junk}, {junk}).Write(bad);
  CHECK(VerdictOf(SearchBad()) == "clean");

  Forward().Call("Torch.exp.0.forward", {junk}, {Described(kNan)}).Write(bad);
  CHECK(absl::StrContains(OriginOf(SearchBad()).summary, "nothing has written"));
}

TEST_CASE_METHOD(TwoRuns, "A gradient's Inf counts only if it is not masked away", "[nan]") {
  const auto search_with = [&](const Tensor& after_relu) {
    Forward()
        .Call("Torch.sqrt.0.backward", {Described(kFine)}, {Described(kInf)})
        .Call("Torch.relu.0.backward", {Described(kInf, From("Torch.sqrt.0.backward"))},
              {Described(after_relu)})
        .BeginUpdate()
        .Parameter("a.0", kFine, after_relu, after_relu)
        .EndUpdate()
        .Write(bad);
    return SearchBad();
  };

  CHECK(VerdictOf(search_with({1, 0})) == "clean");
  CHECK(OriginOf(search_with(kInf)).place.name == "Torch.sqrt.0.backward");
}

TEST_CASE_METHOD(TwoRuns, "A compiled kernel's first bad buffer gives the place", "[nan]") {
  const auto kernels = [](Step& step) {
    step.Call("Inductor.cpp_fused_where_0.0.forward", {}, {Described({0, -INFINITY})})
        .Call("Inductor.cpp_fused_log_1.0.forward", {Described(kFine)},
              {Described(kOther, R"("module":"a","source":"m.py:3")"),
               Described(kNan, R"("module":"b.c","source":"m.py:5")")});
  };
  Step()
      .Call("Compiled.Net.0.forward", {Described(kFine)}, {Described({NAN})}, "", kernels)
      .Write(bad);

  const Place place = OriginOf(SearchBad()).place;
  CHECK(place.name == "Inductor.cpp_fused_log_1.0.forward");
  CHECK(place.module == "b.c");
  CHECK(place.source.value_or(Frame()).Location() == "m.py:5");

  Step()
      .Call("Compiled.Net.0.forward", {Described(kFine)}, {Described({3})}, "", kernels)
      .Write(bad);
  CHECK(VerdictOf(SearchBad()) == "clean");
}

TEST_CASE_METHOD(TwoRuns, "An unstored operator that can make a NaN gives the place", "[nan]") {
  const auto kernel = [](Step& step) {
    step.Call("Inductor.cpp_fused_log_mean_0.0.forward", {Described(kFine)},
              {Described(kNan, R"("module":"norm","source":"m.py:9","risky_operator":"log",)"
                               R"("risky_module":"a","risky_source":"m.py:3")")});
  };
  Step()
      .Call("Compiled.Net.0.forward", {Described(kFine)}, {Described({NAN})}, "", kernel)
      .Write(bad);

  const Place place = OriginOf(SearchBad()).place;
  CHECK(place.module == "a");
  CHECK(place.source.value_or(Frame()).Location() == "m.py:3");
}

TEST_CASE_METHOD(TwoRuns, "A compiled backward pass's NaN counts though no optimizer follows",
                 "[nan]") {
  const auto kernel = [](Step& step) {
    step.Call("Inductor.mm.1.backward", {Described(kFine)}, {Described(kNan)});
  };
  Step().Call("Compiled.Net.0.backward", {Described(kFine)}, {}, "", kernel).Write(bad);

  CHECK(OriginOf(SearchBad()).place.name == "Inductor.mm.1.backward");
}

TEST_CASE_METHOD(TwoRuns, "A region seen at its borders is blamed unless a weight is bad",
                 "[nan]") {
  Step step;
  step.Call("Compiled.Net.0.forward", {Described(kFine)}, {Described(kNan)}).Write(bad);
  CHECK(absl::StrContains(OriginOf(SearchBad()).summary, "only the borders"));

  step.BeginUpdate().Parameter("b.0", kInf, kNan, kNan).Write(bad);
  CHECK(OriginOf(SearchBad()).kind == NanOrigin::Kind::kParameter);
  CHECK(OriginOf(SearchBad()).parameter == "b");
}

TEST_CASE_METHOD(TwoRuns, "An optimizer's operator is named with its parameter", "[nan]") {
  WithForeachUpdate(kNan).Write(bad);

  const NanOrigin origin = OriginOf(SearchBad());

  CHECK(origin.place.name == "Op.Torch._foreach_add_.0.forward");
  CHECK(origin.place.module == "optimizer");
  CHECK(origin.parameter == "b");
}

TEST_CASE_METHOD(TwoRuns, "The state alone shows in which part of a step a NaN is born", "[nan]") {
  const auto search = [&](float loss, const Tensor& weight, const Tensor& gradient,
                          const Tensor& new_weight, const Tensor& moment) {
    Step("state")
        .Loss(loss)
        .BeginUpdate()
        .Parameter("a.0", kFine, kFine, kFine)
        .Parameter("b.0", weight, gradient, new_weight, moment)
        .EndUpdate()
        .Write(bad);
    return SearchBad();
  };
  const auto says = [](const NanSearch& result, std::string_view text) {
    return absl::StrContains(OriginOf(result).summary, text);
  };

  CHECK(VerdictOf(search(1, kFine, kFine, kFine, kFine)) == "clean");
  CHECK(OriginOf(search(NAN, kFine, kNan, kNan, kNan)).place.name == "Loss.0");
  CHECK(says(search(NAN, kNan, kNan, kNan, kNan), "already"));
  CHECK(says(search(1, kFine, kNan, kNan, kNan), "backward pass"));
  CHECK(says(search(1, kFine, kFine, kFine, kInf), "state `moment`"));
  const NanOrigin update = OriginOf(search(1, kFine, kFine, kNan, kFine));
  CHECK(update.parameter == "b");
  CHECK(update.place.source.value_or(Frame()).line == 9);
  CHECK(absl::StrContains(update.summary, "record step 0 at the level mix"));
}

TEST_CASE_METHOD(TwoRuns, "An overflow is no fault if a loss scaler skipped the step", "[nan]") {
  const auto overflow = [](std::string_view scale, bool is_skipped) {
    Step step = Forward();
    step.Call("Torch.sqrt.0.backward", {Described(kFine)}, {Described(kInf)})
        .BeginUpdate(scale)
        .Parameter("a.0", kFine, kInf, is_skipped ? kFine : kInf)
        .EndUpdate(is_skipped);
    return step;
  };
  const auto search = [&](const Step& step) {
    step.Write(bad);
    return SearchBad();
  };

  const NanSearch skipped = search(overflow("1024.0", true));
  CHECK(VerdictOf(skipped) == "clean");
  CHECK(Mentions(skipped.notes, "The loss scaler skipped"));
  CHECK(VerdictOf(search(overflow("1024.0", false))) == "found");
  CHECK(VerdictOf(search(overflow("null", true))) == "found");
  CHECK(VerdictOf(search(overflow("1.0", true))) == "found");
  // A later pass of the same step is still searched.
  CHECK(OriginOf(search(overflow("1024.0", true).Loss(NAN, 1))).place.name == "Loss.1");
}

}  // namespace
}  // namespace tensortap::analysis
