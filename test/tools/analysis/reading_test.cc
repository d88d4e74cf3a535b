// Tests how dumps are read, and what is known to be missing from them.
#include <catch2/catch_test_macros.hpp>

#include "absl/strings/match.h"
#include "common/formats/dump/reader/training_state.h"
#include "test/tools/analysis/examples.h"
#include "test/tools/analysis/synthetic_step.h"
#include "test/tools/analysis/two_runs.h"
#include "tools/analysis/dumps/coverage.h"

namespace tensortap::analysis {
namespace {

using synthetic::Chain;
using synthetic::Described;
using synthetic::kChainLength;
using synthetic::kFine;
using synthetic::kOther;
using synthetic::Step;
using synthetic::WithForeachUpdate;

TEST_CASE_METHOD(TwoRuns, "A record is read with its slots and statistics", "[reading]") {
  const auto dump = Read(WriteStep(good, {{"Tensor.mul.0.forward", {3, -4}, {6, -8}, 2.0}},
                                   {.step = 5, .rank = 1, .world_size = 2}));

  CHECK(dump->step == 5);
  CHECK(dump->rank == 1);
  REQUIRE(dump->record_count == 1);
  CHECK(dump->NameOf(0) == "Tensor.mul.0.forward");
  REQUIRE(dump->slots.size() == 3);
  CHECK(dump->PathAt(1) == "input.1");
  CHECK_FALSE(dump->IsTensorAt(1));
  CHECK(dump->PathAt(2) == "output.0");
  CHECK(dump->FormAt(2).ShapeText() == "[2]");
  CHECK(dump->ValueAt(2).max == 6);
  CHECK(dump->ValueAt(2).min == -8);
  CHECK(dump->ValueAt(2).norm == 10);
  CHECK(dump->ValueAt(2).has(Value::kHasSketch));
  CHECK(GapsOf(*dump).empty());
}

TEST_CASE_METHOD(TwoRuns, "An input is traced to the call that produced it", "[reading]") {
  const auto dump = Read(WriteStep(good, Chain(1)));

  CHECK_FALSE(dump->has_recorded_edges);
  CHECK(dump->EdgesAt(0).empty());
  for (Id call = 1; call < kChainLength; ++call) {
    const auto edges = dump->EdgesAt(dump->calls[call].first_slot);
    REQUIRE(edges.size() == 1);
    CHECK(edges[0].call == call - 1);
  }
}

TEST_CASE_METHOD(TwoRuns, "A shape that is not a list is refused by name", "[reading]") {
  const fs::path folder = WriteStep(good, {{"Torch.neg.0.forward", {1, 2}, {-1, -2}}});
  Replace(folder / "dump.json", R"("shape":[2])", R"("shape":"two")");

  const absl::Status status = ReadDump(FindRun(folder).sources.front()).status();

  CHECK(absl::IsInvalidArgument(status));
  CHECK(absl::StrContains(status.message(), "Torch.neg.0.forward"));
  CHECK(absl::StrContains(status.message(), "shape"));
}

TEST_CASE_METHOD(TwoRuns, "A missing rank is a gap unless another rank is selected", "[coverage]") {
  WriteStep(good, Chain(1), {.rank = 0, .world_size = 2});

  CHECK(Mentions(CoverageOf(FindRun(good)).gaps, "rank 1"));
  CHECK(CoverageOf(FindRun(good, {.step = {}, .rank = 0})).gaps.empty());

  WriteStep(good, Chain(1), {.rank = 1, .world_size = 2});
  CHECK(CoverageOf(FindRun(good)).gaps.empty());
}

TEST_CASE_METHOD(TwoRuns, "A step that a later manifest names must exist", "[coverage]") {
  WriteStep(good, Chain(1), {.step = 0});
  WriteStep(good, Chain(2), {.step = 2});

  CHECK(Mentions(CoverageOf(FindRun(good)).gaps, "step 1"));
}

TEST_CASE_METHOD(TwoRuns, "A filter is an exclusion and not a gap", "[coverage]") {
  const fs::path folder = WriteStep(good, Chain(1));
  Replace(folder / "manifest.json", R"("filters":{})", R"("filters":{"list":["Tensor"]})");
  const auto dump = Read(folder);

  CHECK(GapsOf(*dump).empty());
  CHECK(Mentions(ExclusionsOf(*dump), "`list`"));
}

TEST_CASE_METHOD(TwoRuns, "The three files are read into one graph", "[reading]") {
  const auto dump = Read(
      Step()
          .Call("Op.kernels.pair.0.forward", {}, {Described(kFine), "null", Described(kOther)},
                R"("parent":"Module.fc.Linear.forward.0","micro_batch":3,"mode":"recomputation")")
          .Call("Torch.add.0.forward",
                {Described(kOther, R"("from":[["Op.kernels.pair.0.forward",1]],"view":true)"),
                 Described(kFine, R"("from":[["AddBackward0",null]],"unwritten":true)")},
                {})
          .Loss(7)
          .Write(good));
  const Id pair = dump->FindCall("Op.kernels.pair.0.forward");
  const Id first = dump->calls[dump->FindCall("Torch.add.0.forward")].first_slot;

  REQUIRE(dump->record_count == 3);
  CHECK(dump->events.front().call == pair);
  CHECK(dump->NameOf(dump->events.back().call) == "Loss.0");
  CHECK(dump->NameOf(dump->OwnerOf(pair)) == "Module.fc.Linear.forward.0");
  CHECK(dump->calls[pair].micro_batch == 3);
  CHECK(dump->calls[pair].mode == Mode::kRecomputation);
  REQUIRE(dump->EdgesAt(first).size() == 1);
  CHECK(dump->EdgesAt(first)[0].slot == dump->FindSlot(pair, "output.2"));
  CHECK(dump->slots[first].is_view);
  CHECK(dump->slots[first + 1].is_unwritten);
  CHECK(dump->NameOf(dump->EdgesAt(first + 1)[0].call) == "AddBackward0");
}

TEST_CASE_METHOD(TwoRuns, "The state is found by a parameter's name", "[reading]") {
  const auto dump = Read(WithForeachUpdate(kOther).Write(good));
  const TrainingState state(*dump);
  const ParameterState* const b = state.Find("b", 0);

  REQUIRE(b != nullptr);
  CHECK(dump->ValueAt(b->new_weight).norm == 5);
  CHECK(dump->ValueAt(b->update).has(Value::kHasSketch));
  CHECK(dump->weight_checksums.at(b->weight) == 0xf00000000000000aU);
  CHECK(dump->ValueAt(state.FindSetting(*b, "lr")).max == 0.25);
  CHECK(b->state.size() == 1);
  CHECK_FALSE(state.steps().at(b->step).loss_scale);
  CHECK(state.Find("b", 1) == nullptr);
}

TEST_CASE_METHOD(TwoRuns, "A malformed edge is refused by name", "[reading]") {
  const fs::path folder =
      Step().Call("Op.a.b.0.forward", {Described(kFine, R"("from":["x"])")}, {}).Write(good);

  const absl::Status status = ReadDump(FindRun(folder).sources.front()).status();

  CHECK(absl::StrContains(status.message(), "calls.json is damaged"));
  CHECK(absl::StrContains(status.message(), "Op.a.b.0.forward"));
}

}  // namespace
}  // namespace tensortap::analysis
