// Tests how the ranks' shards, replicas and pipeline stages are put together.
#include "tools/analysis/dumps/whole_state.h"

#include <catch2/catch_test_macros.hpp>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/formats/dump/reader/training_state.h"
#include "test/tools/analysis/synthetic_state.h"
#include "test/tools/analysis/two_runs.h"
#include "tools/analysis/constants/constants.h"

namespace tensortap::analysis {
namespace {

using synthetic::kSide;
using synthetic::RandomTensor;
using synthetic::Scaled;
using synthetic::StateOf;
using synthetic::Weight;

Weight Whole(std::string name = "w", std::uint32_t seed = 1) {
  return {std::move(name), RandomTensor(seed), RandomTensor(seed + 1),
          Scaled(RandomTensor(seed + 1), -0.125)};
}

Weight RowsOf(Weight weight, std::int64_t first, std::int64_t end) {
  for (Tensor* tensor : {&weight.value, &weight.gradient, &weight.update})
    *tensor = Tensor(tensor->begin() + (first * kSide), tensor->begin() + (end * kSide));
  weight.first_row = first;
  return weight;
}

void WriteRanks(const fs::path& path, const std::vector<Weight>& ranks) {
  fs::remove_all(path);
  const int count = static_cast<int>(ranks.size());
  for (int rank = 0; rank < count; ++rank)
    StateOf("SGD", 0.125, {ranks[rank]}).Write(path, {.rank = rank, .world_size = count});
}

WholeState AddUp(const fs::path& path, const std::vector<Weight>& ranks) {
  WriteRanks(path, ranks);
  absl::StatusOr<WholeState> whole = ReadWholeState(FindRun(path).sources, {});
  REQUIRE(whole.status().ToString() == "OK");
  return *std::move(whole);
}

Id SlotOf(const Dump& dump, std::string_view name, std::string_view path) {
  const TrainingState state(dump);
  const ParameterState* const parameter = state.Find(name, 0);
  REQUIRE(parameter != nullptr);
  return dump.FindSlot(parameter->entry, path);
}

double ErrorIn(const WholeState& whole, const WholeState& wanted, std::string_view name,
               std::string_view path) {
  const Distance distance = DistanceBetween(*wanted.dump, SlotOf(*wanted.dump, name, path),
                                            *whole.dump, SlotOf(*whole.dump, name, path), false);
  REQUIRE(distance.kind == Distance::Kind::kNumbers);
  REQUIRE_FALSE(distance.is_lower_bound);
  return distance.error();
}

TEST_CASE_METHOD(TwoRuns, "Shards add up to the whole, and a replica counts once", "[shards]") {
  const WholeState wanted = AddUp(good, {Whole()});
  const Weight top = RowsOf(Whole(), 0, 5);
  const Weight bottom = RowsOf(Whole(), 5, kSide);

  for (const auto& ranks :
       {std::vector{top, bottom}, {bottom, top, bottom, top}, {Whole(), Whole()}}) {
    const WholeState whole = AddUp(bad, ranks);
    CHECK(whole.unequal.empty());
    for (const std::string_view path : {"weight", "gradient", "new_weight", "update"}) {
      CAPTURE(ranks.size(), path);
      CHECK(ErrorIn(whole, wanted, "w", path) < kFloat32Rounding);
    }
  }
}

TEST_CASE_METHOD(TwoRuns, "A tensor that lacks a shard has no statistics", "[shards]") {
  const WholeState whole = AddUp(bad, {RowsOf(Whole(), 0, 4), RowsOf(Whole(), 8, kSide)});
  const Id weight = SlotOf(*whole.dump, "w", "weight");

  CHECK(whole.dump->FormAt(weight).ShapeText() == "[16, 16]");
  CHECK_FALSE(whole.dump->IsMeasuredAt(weight));
}

TEST_CASE_METHOD(TwoRuns, "Replicas that differ are named", "[shards]") {
  Weight other = Whole();
  other.gradient = RandomTensor(9);

  const WholeState whole = AddUp(bad, {Whole(), Whole(), other});

  REQUIRE(whole.unequal.size() == 1);
  const auto& [entry, unequal] = *whole.unequal.begin();
  CHECK(SubjectOf(*whole.dump, entry) == "w");
  CHECK(unequal.path == "gradient");
  CHECK(unequal.rank == 2);
  CHECK(unequal.other_rank == 0);
}

TEST_CASE_METHOD(TwoRuns, "A later pipeline stage's layers are renumbered", "[shards]") {
  const WholeState wanted = AddUp(good, {Whole("layers.1.w", 5)});

  const WholeState whole = AddUp(bad, {Whole("layers.0.w", 1), Whole("layers.0.w", 5)});

  CHECK(whole.unequal.empty());
  CHECK(ErrorIn(whole, wanted, "layers.1.w", "weight") < kFloat32Rounding);
}

TEST_CASE_METHOD(TwoRuns, "A sharded run is judged against one process", "[shards]") {
  WriteRanks(good, {Whole()});
  std::vector<Weight> ranks = {RowsOf(Whole(), 0, 8), RowsOf(Whole(), 8, kSide)};

  WriteRanks(bad, ranks);
  CHECK(VerdictOf(Compare()) == "agree");
  CHECK(Mentions(Compare().notes, "with the shards added up"));

  ranks[1].gradient = Scaled(ranks[1].gradient, 2);
  WriteRanks(bad, ranks);
  CHECK(FindingOf(Compare()).cause == Cause::kGradient);
  CHECK(FindingOf(Compare()).parameter == "w");

  WriteRanks(bad, {ranks[0], RowsOf(Whole(), 12, kSide)});
  CHECK(VerdictOf(Compare()) == "no verdict");
}

}  // namespace
}  // namespace tensortap::analysis
