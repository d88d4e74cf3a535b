// Tests the order of a step's findings, and which of them are dropped as the effects of others.
#include "tools/analysis/compare/ranking.h"

#include <catch2/catch_test_macros.hpp>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "test/tools/analysis/examples.h"
#include "test/tools/analysis/two_runs.h"
#include "tools/analysis/align/alignment.h"

namespace tensortap::analysis {
namespace {

using synthetic::Chain;

Finding FindingIn(std::string name, std::uint32_t event, int line, double excess = 10) {
  Finding finding;
  finding.place.name = std::move(name);
  finding.place.source = Frame{.file = "model.py", .line = line, .function = "", .code = ""};
  finding.event = event;
  finding.excess = excess;
  return finding;
}

Finding OfGradient(double error) {
  Finding finding = FindingIn("Parameter.w.0", 9, 1);
  finding.cause = Cause::kGradient;
  finding.parameter = "w";
  finding.receipt = {.parameter = "w", .error = error};
  return finding;
}

struct Ranks : TwoRuns {
  [[nodiscard]] RankFindings Rank(std::vector<Finding> findings) const {
    const auto dump = Read(WriteStep(good, Chain(1)));
    const Mapping mapping;
    Judgement judgement;
    judgement.limit = 4;
    return {Alignment(*dump, *dump, mapping), judgement, std::move(findings)};
  }
};

TEST_CASE_METHOD(Ranks, "Findings come in the order of execution, and borderline ones last",
                 "[ranking]") {
  const std::vector<RankedFinding> ranked =
      RankFindingsOfStep({Rank({FindingIn("Torch.exp.0.forward", 1, 1, 1.1),
                                FindingIn("Torch.add.0.forward", 7, 2, 1000)}),
                          Rank({FindingIn("Torch.mul.0.forward", 4, 3)})});

  REQUIRE(ranked.size() == 3);
  CHECK(ranked[0].finding.place.name == "Torch.mul.0.forward");
  CHECK(ranked[0].rank == 1);
  CHECK(ranked[1].finding.place.name == "Torch.add.0.forward");
  CHECK(ranked[2].finding.is_borderline());
}

TEST_CASE_METHOD(Ranks, "The later findings of one line count as its repeats", "[ranking]") {
  const std::vector<RankedFinding> ranked = RankFindingsOfStep(
      {Rank({FindingIn("Torch.mul.0.forward", 1, 5), FindingIn("Torch.mul.1.forward", 2, 6),
             FindingIn("Torch.mul.2.forward", 3, 5), FindingIn("Torch.mul.3.forward", 4, 5)})});

  REQUIRE(ranked.size() == 2);
  CHECK(ranked[0].finding.place.name == "Torch.mul.0.forward");
  CHECK(ranked[0].finding.repeats == 2);
  CHECK(ranked[1].finding.repeats == 0);
}

TEST_CASE_METHOD(Ranks, "The same calls on another rank are no more repeats", "[ranking]") {
  const RankFindings rank =
      Rank({FindingIn("Torch.mul.0.forward", 1, 5), FindingIn("Torch.mul.1.forward", 2, 5)});

  const std::vector<RankedFinding> ranked = RankFindingsOfStep({rank, rank, rank});

  REQUIRE(ranked.size() == 1);
  CHECK(ranked[0].finding.repeats == 1);
}

TEST_CASE_METHOD(Ranks, "A gradient is excused as far as another rank's error explains it",
                 "[ranking]") {
  RankFindings sender = Rank({});
  sender.sent_by_parameter["w"] = 0.01;

  CHECK(RankFindingsOfStep({Rank({OfGradient(0.02)}), sender}).empty());
  CHECK(RankFindingsOfStep({Rank({OfGradient(0.5)}), sender}).size() == 1);
}

TEST_CASE_METHOD(Ranks, "Gradients that differ between one run's ranks were not averaged",
                 "[ranking]") {
  std::vector<RankFindings> ranks = {Rank({OfGradient(0.5)}), Rank({})};
  ranks[0].good_gradients["w"] = ranks[1].good_gradients["w"] = 3;
  ranks[0].bad_gradients["w"] = 2;
  ranks[1].bad_gradients["w"] = 4;

  const std::vector<RankedFinding> ranked = RankFindingsOfStep(ranks);

  REQUIRE(ranked.size() == 1);
  CHECK(absl::StrContains(ranked[0].finding.summary, "not averaged across ranks in the bad run"));
}

}  // namespace
}  // namespace tensortap::analysis
