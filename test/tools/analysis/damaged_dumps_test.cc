// Tests that a damaged dump never agrees, and never crashes or hangs the analysis.
#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "test/tools/analysis/examples.h"
#include "test/tools/analysis/synthetic_step.h"
#include "test/tools/analysis/two_runs.h"

namespace tensortap::analysis {
namespace {

using synthetic::Chain;
using synthetic::Described;
using synthetic::kChainLength;
using synthetic::kOther;
using synthetic::kSeeds;
using synthetic::Scaled;
using synthetic::Step;
using synthetic::Viewed;
using synthetic::WithForeachUpdate;

// Damages a step in one of five ways, at a place that depends on the seed.
void Damage(const fs::path& folder, std::uint32_t seed) {
  std::mt19937 random(seed);
  const fs::path dump = folder / "dump.json";
  const fs::path manifest = folder / "manifest.json";
  const Records records = Chain(seed);
  const std::size_t call = random() % (kChainLength - 1);
  switch (seed % 5) {
    case 0:
      return fs::resize_file(dump, random() % fs::file_size(dump));
    case 1:
      return fs::resize_file(manifest, random() % fs::file_size(manifest));
    case 2:
      return Replace(dump, synthetic::RecordJson(records[call], call) + ",\n", "");
    case 3:
      return Replace(dump, synthetic::TensorJson(records[call].output, "torch.float32"),
                     R"({"type":"torch.Tensor","dtype":"torch.float32","shape":[256]})");
    default:
      fs::remove(manifest);
  }
}

TEST_CASE_METHOD(TwoRuns, "A damaged dump never agrees and is never clean", "[property]") {
  for (std::uint32_t seed = 0; seed < kSeeds; ++seed) {
    CAPTURE(seed);
    WriteStep(good, Chain(seed));
    Damage(WriteStep(bad, Chain(seed)), seed);
    const Run intact = FindRun(good);
    const Run damaged = FindRun(bad);

    for (const absl::StatusOr<Comparison>& result :
         {CompareRuns(intact, damaged, {}), CompareRuns(damaged, intact, {}),
          CompareRuns(damaged, damaged, {})}) {
      CHECK((result.ok() ? VerdictOf(*result) : "error") != "agree");
    }
    const absl::StatusOr<NanSearch> search = SearchForNan(damaged, {});
    CHECK((search.ok() ? VerdictOf(*search) : "error") != "clean");
  }
}

TEST_CASE_METHOD(TwoRuns, "A lost or cut calls.json or state.json is never clean", "[property]") {
  WithForeachUpdate(kOther).Write(good);
  std::mt19937 random(1);
  for (int round = 0; round < 24; ++round) {
    CAPTURE(round);
    const fs::path file =
        WithForeachUpdate(kOther).Write(bad) / (round % 2 == 0 ? "calls.json" : "state.json");
    if (round < 2) {
      fs::remove(file);
    } else if (round < 4) {
      WriteFile(file, R"({"data":{}})");
    } else {
      fs::resize_file(file, random() % fs::file_size(file));
    }

    const absl::StatusOr<NanSearch> search = SearchForNan(FindRun(bad), {});
    CHECK((search.ok() ? VerdictOf(*search) : "error") != "clean");
    const absl::StatusOr<Comparison> result = CompareRuns(FindRun(good), FindRun(bad), {});
    CHECK((result.ok() ? VerdictOf(*result) : "error") != "agree");
  }
}

// Returns a step whose edges lead anywhere: to the call itself, to a later call, to a call that has
// no record, or to a result that the call lacks. `factor` multiplies every tensor and the loss.
Step WithWildEdges(std::uint32_t seed, float factor) {
  const std::vector<std::string> names = {"Op.Tensor.view.0.forward",
                                          "Op.Tensor.view.1.forward",
                                          "Function.F.0.forward",
                                          "Module.a.A.forward.0",
                                          "Torch.mul.0.forward",
                                          "Torch.softmax.0.forward",
                                          "Torch.matmul.0.forward",
                                          "Torch.matmul.0.backward",
                                          "Torch.softmax.0.backward",
                                          "Torch.mul.0.backward",
                                          "Module.a.A.backward.0",
                                          "Op.Torch._foreach_add_.0.forward",
                                          "Distributed.all_reduce.0.forward",
                                          "Inductor.k.0.forward"};
  const std::vector<std::string> absent = {"Torch.gone.0.forward", "PowBackward0", "Loss.0", ""};
  const std::vector<std::string> indices = {"0", "0", "0", "1", "99", "null", "2147483647"};
  std::mt19937 random(seed);
  const auto any_of = [&](const std::vector<std::string>& texts) {
    return texts[random() % texts.size()];
  };
  const auto any_tensor = [&] {
    std::vector<std::string> edges(random() % 4);
    for (std::string& edge : edges) {
      const std::string call = any_of(random() % 5 == 0 ? absent : names);
      edge = absl::StrCat("[\"", call, "\",", any_of(indices), "]");
    }
    const std::string marks = absl::StrCat(R"("from":[)", absl::StrJoin(edges, ","), "]",
                                           random() % 4 == 0 ? R"(,"view":true)" : "");
    if (random() % 3 == 0) return Viewed(marks);
    return Described(Scaled({1, static_cast<float>(random() % 9)}, factor), marks);
  };
  Step step;
  for (const std::string& name : names) {
    const Step::Tensors inputs = {any_tensor(), any_tensor()};
    step.Call(name, inputs, {any_tensor()});
  }
  return step.Loss(factor);
}

TEST_CASE_METHOD(TwoRuns, "No edge crashes or hangs the judge, or hides another loss",
                 "[property]") {
  for (std::uint32_t seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    WithWildEdges(seed, 1).Write(good);

    WithWildEdges(seed, 1).Write(bad);
    CHECK(VerdictOf(Compare()) != "differ");
    // With an odd seed, the runs also have different edges.
    WithWildEdges(seed + (seed % 2), 2).Write(bad);
    CHECK(VerdictOf(Compare()) != "agree");
  }
}

}  // namespace
}  // namespace tensortap::analysis
