#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "test/tools/analysis/synthetic_dump.h"
#include "test/tools/analysis/two_runs.h"
#include "tools/analysis/align/alignment.h"
#include "tools/analysis/compare/comparison.h"
#include "tools/analysis/judge/distance.h"
#include "tools/analysis/dumps/coverage.h"
#include "tools/analysis/dumps/dump_reader.h"
#include "tools/analysis/nan/search.h"

namespace tensortap::analysis {
namespace {

using synthetic::RandomTensor;
using synthetic::Scaled;

constexpr std::size_t kChainLength = 8;
constexpr std::uint32_t kSeeds = 40;

// Changes the output of the call with the given index, before later calls read it.
using Fault = std::function<void(std::size_t call, Tensor& output)>;

Fault ScaleAt(std::size_t faulty, float factor) {
  return [=](std::size_t call, Tensor& output) {
    if (call == faulty) output = Scaled(output, factor);
  };
}

Fault SetElementAt(std::size_t faulty, float value) {
  return [=](std::size_t call, Tensor& output) {
    if (call == faulty) output[7] = value;
  };
}

// Runs a random chain of multiplications and additions, in which each call reads the one before.
Records Chain(std::uint32_t seed, const Fault& fault = {}) {
  std::mt19937 random(seed);
  Records records;
  Tensor tensor = RandomTensor(seed);
  for (std::size_t call = 0; call < kChainLength; ++call) {
    const bool adds = random() % 2 == 0;
    const float scalar = 0.55F + (static_cast<float>(random() % 10) / 10);
    const Tensor input = tensor;
    for (float& element : tensor) element = adds ? element + scalar : element * scalar;
    if (fault) fault(call, tensor);
    records.push_back({absl::StrCat(adds ? "Tensor.add." : "Tensor.mul.", call, ".forward"), input,
                       tensor, scalar});
  }
  return records;
}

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

TEST_CASE_METHOD(TwoRuns, "An inserted call shifts names but not partners", "[pairing]") {
  const Tensor x = RandomTensor(1);
  const Tensor other = RandomTensor(2);
  const auto a = Read(WriteStep(good, {{"Tensor.mul.0.forward", x, Scaled(x, 2), 2.0}}));
  const auto b = Read(WriteStep(bad, {{"Tensor.mul.0.forward", other, Scaled(other, 9), 9.0},
                                      {"Tensor.mul.1.forward", x, Scaled(x, 2), 2.0}}));
  const Mapping mapping;

  const Alignment alignment(*a, *b, mapping);

  CHECK(alignment.bad.IsUnpaired(0));
  CHECK(alignment.bad.partners[1] == 0);
}

TEST_CASE_METHOD(TwoRuns, "Synonyms and wrapped modules are paired", "[pairing]") {
  const Tensor x = RandomTensor(1);
  const Tensor y = RandomTensor(2);
  const auto a = Read(
      WriteStep(good, {{"Torch.matmul.0.forward", x, y}, {"Module.fc.Linear.forward.0", y, x}}));
  const auto b = Read(
      WriteStep(bad, {{"Torch.bmm.0.forward", x, y}, {"Module.module.fc.Linear.forward.0", y, x}}));
  const Mapping mapping;

  CHECK(Alignment(*a, *b, mapping).bad.partners == std::vector<Id>{0, 1});
}

TEST_CASE_METHOD(TwoRuns, "The distance is relative to the larger norm", "[distance]") {
  const Tensor x = RandomTensor(1);

  CHECK(Measure(x, x).error() == 0);
  // The true distance is 0.5, and a sketch only estimates it.
  CHECK(Measure(x, Scaled(x, 2)).error() > 0.49);
  CHECK(Measure(x, Scaled(x, 2)).error() < 0.8);
  CHECK(Measure(x, Scaled(x, 2)).error() == Measure(Scaled(x, 2), x).error());
}

TEST_CASE_METHOD(TwoRuns, "The sketch sees reordered elements", "[distance]") {
  const Tensor x = RandomTensor(1);

  CHECK(Measure(x, Tensor(x.rbegin(), x.rend())).error() > 0.5);
}

TEST_CASE_METHOD(TwoRuns, "Another shape or a new NaN is a total difference", "[distance]") {
  const Distance shape = Measure({1, 2}, {1, 2, 0});
  const Distance nan = Measure({1, 2}, {1, NAN});

  CHECK(shape.kind == Distance::Kind::kShape);
  CHECK(shape.error() >= 1);
  CHECK(nan.kind == Distance::Kind::kNonFinite);
  CHECK(nan.error() >= 1);
}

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

TEST_CASE_METHOD(TwoRuns, "A NaN is traced to the call that made it", "[property]") {
  for (std::uint32_t seed = 0; seed < kSeeds; ++seed) {
    const std::size_t call = seed % kChainLength;
    const Records records = Chain(seed, SetElementAt(call, NAN));
    CAPTURE(seed);

    CHECK(FindingOf(Compare(Chain(seed), records)).place.name == records[call].name);
    CHECK(OriginOf(SearchBad()).place.name == records[call].name);
  }
}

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

}  // namespace
}  // namespace tensortap::analysis
