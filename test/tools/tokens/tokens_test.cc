#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <random>
#include <set>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "client/stats/row_sketch.h"
#include "test/tools/tokens/synthetic_engine.h"
#include "tools/analysis/tokens/token_verdict.h"

namespace tensortap::analysis::testing {
namespace {

constexpr Id kThirdAttention = 7;

// The vocabulary is tiny, so that sequences often share prefixes, lengths and next tokens.
std::vector<Text> RandomTexts(unsigned seed, int count, int shortest = 6) {
  std::mt19937 random(seed);
  std::vector<Text> texts(count);
  for (Text& text : texts) {
    text = {1, 2};
    if (random() % 2 == 0) text = {static_cast<std::int32_t>(3 + (random() % 3)), 1};
    while (std::ssize(text) < shortest || random() % 4 != 0)
      text.push_back(static_cast<std::int32_t>(1 + (random() % 4)));
  }
  return texts;
}

TokenVerdict Compare(SyntheticEngine& good, SyntheticEngine& bad) {
  return CompareTokens(good.run, bad.run, {});
}

bool Mentions(const std::vector<std::string>& lines, std::string_view text) {
  return std::ranges::any_of(
      lines, [&](const std::string& line) { return absl::StrContains(line, text); });
}

void Feed(SyntheticEngine& engine, unsigned way, unsigned seed) {
  const int size = 1 + static_cast<int>(seed % 4);
  if (way < 2) engine.Score(size, way == 0);
  if (way == 2) engine.Pack();
  if (way == 3 || way == 4) engine.Decode(4, 2 * size, way == 4);
  if (way == 5) engine.Serve();
}

TEST_CASE("Tokens are paired by their text, however the runs batch them", "[tokens]") {
  for (unsigned seed = 0; seed < 300; ++seed) {
    const std::vector<Text> texts = RandomTexts(seed, 2 + static_cast<int>(seed % 5));
    SyntheticEngine scorer(texts, seed);
    SyntheticEngine engine(texts, seed + 1000);
    // If both runs decode and one silently reorders its cache, nothing tells which one did.
    Feed(scorer, seed / 6 % (seed % 6 == 4 ? 3 : 4), seed / 7);
    Feed(engine, seed % 6, seed / 11);
    SyntheticEngine& good = seed / 24 % 2 == 0 ? scorer : engine;
    SyntheticEngine& bad = &good == &scorer ? engine : scorer;
    CAPTURE(seed);

    const TokenAlignment alignment = AlignTokens(good.run, bad.run, SitePairs(good.run, bad.run));

    std::set<Text> paired;
    bool are_the_same = true;
    for (const TokenPair& pair : alignment.tokens) {
      const Text text = good.TextAt(pair.good.cell);
      are_the_same &= text == bad.TextAt(pair.bad.cell) && std::ssize(text) == pair.good.place + 1;
      paired.insert(text);
    }
    CHECK(are_the_same);
    CHECK(std::ranges::all_of(texts, [&](const Text& text) { return paired.contains(text); }));
    CHECK(alignment.gaps.empty());
    CHECK(Compare(good, bad).findings.empty());
  }
}

TEST_CASE("A fault is named by its module and its first token in every kind of batch", "[tokens]") {
  const unsigned way = GENERATE(0, 1, 2, 3, 4, 5);
  const std::vector<Text> texts = RandomTexts(way, 4, 10);
  SyntheticEngine good(texts, 1);
  SyntheticEngine bad(texts, 2);
  bad.error = [](Id site, const Fed& fed) {
    return site >= kThirdAttention && fed.place >= 8 ? 0.02 : 1e-6;
  };
  good.Score(4, false);
  Feed(bad, way, 1);

  const TokenVerdict verdict = Compare(good, bad);

  REQUIRE(verdict.findings.size() == 1);
  CHECK(verdict.findings[0].place.module == "layers.2.attention (Block)");
  CHECK(verdict.findings[0].token == 8);
}

TEST_CASE("With 16 bits, growing noise is no fault, and a faint but lasting jump is one",
          "[tokens]") {
  const bool has_fault = GENERATE(false, true);
  const std::vector<Text> texts = RandomTexts(1, 4, 40);
  SyntheticEngine good(texts, 1, ElementType::kBfloat16);
  SyntheticEngine bad(texts, 2, ElementType::kBfloat16);
  bad.error = [&](Id site, const Fed& fed) {
    return 0.003 * std::sqrt(1 + site) *
           (has_fault && site == kThirdAttention && fed.place >= 12 ? 6 : 1);
  };
  good.Score(4, false);
  bad.Decode(20, 64);

  const TokenVerdict verdict = Compare(good, bad);

  CHECK(verdict.gaps.empty());
  REQUIRE(verdict.findings.size() == (has_fault ? 1 : 0));
  if (has_fault) CHECK(verdict.findings[0].token == 12);
}

TEST_CASE("An error that creeps up to a large one gives no verdict", "[tokens]") {
  const std::vector<Text> texts = RandomTexts(1, 3);
  SyntheticEngine good(texts, 1, ElementType::kBfloat16);
  SyntheticEngine bad(texts, 2, ElementType::kBfloat16);
  bad.error = [](Id site, const Fed&) { return 0.002 * std::pow(1.5, site); };
  good.Pack();
  bad.Pack();

  const TokenVerdict verdict = Compare(good, bad);

  CHECK(verdict.findings.empty());
  CHECK(Mentions(verdict.gaps, "too much to call rounding"));
}

TEST_CASE("Among layers that all have jumps, only a far larger one gives a verdict", "[tokens]") {
  const double third = GENERATE(1.5e-4, 6e-4, 1e-2);
  const std::vector<Text> texts = RandomTexts(1, 4, 40);
  SyntheticEngine good(texts, 1);
  SyntheticEngine bad(texts, 2);
  bad.error = [&](Id site, const Fed& fed) {
    const bool jumps = site % 3 == 1 && fed.sequence == 0 && fed.place == static_cast<int>(site);
    const double jump = site == kThirdAttention ? third : 1.5e-4;
    return jumps ? jump : 1e-6;
  };
  good.Pack();
  bad.Pack();

  const TokenVerdict verdict = Compare(good, bad);

  CHECK(verdict.findings.size() == (third > 1e-3 ? 1 : 0));
  CHECK(Mentions(verdict.gaps, "too uneven") == (third < 1e-3));
}

TEST_CASE("What could not be paired gives no verdict", "[tokens]") {
  const std::vector<Text> texts = {{1, 2, 3, 4, 5, 6, 7, 8}, {2, 4, 6, 8, 1, 3, 5, 7}};
  SyntheticEngine good(texts, 1);
  good.Score(2, false);
  const auto gaps_with = [&](const std::vector<Text>& others, int first_pass = 0, int passes = 5) {
    SyntheticEngine bad(others, 2);
    bad.Decode(4, 8);
    bad.run.passes.resize(passes);
    bad.run.passes.erase(bad.run.passes.begin(), bad.run.passes.begin() + first_pass);
    const TokenVerdict verdict = Compare(good, bad);
    CHECK(verdict.findings.empty());
    return verdict.gaps;
  };

  CHECK(gaps_with(texts, 0, 4).empty());  // An engine is never given the final token.
  CHECK(gaps_with({texts[1]}).empty());
  CHECK(Mentions(gaps_with(texts, 0, 1), "only up to token 3, where the bad run's ends"));
  CHECK(Mentions(gaps_with(texts, 1), "whose earlier tokens were not recorded"));
  CHECK(Mentions(gaps_with({texts[0], {2, 4, 6, 8, 1, 9, 5, 7}}), "different ids"));
  CHECK(Mentions(gaps_with({texts[0], {9, 8, 7, 6, 5, 4, 3, 2}}), "that the good run lacks"));
  CHECK(Mentions(gaps_with({{9, 8, 7, 6, 5, 4, 3, 2}}), "no sequence in common"));
}

TEST_CASE("Dummy passes are ignored even if both runs have them", "[tokens]") {
  const std::vector<Text> texts = {{1, 2, 3, 4, 5}, {1, 1, 1, 1}};
  SyntheticEngine good(texts, 1);
  SyntheticEngine bad(texts, 2);
  bad.error = [](Id, const Fed& fed) { return fed.sequence == 1 ? 1 : 1e-6; };
  good.Score(1, false);
  bad.Score(1, false);

  const TokenVerdict verdict = Compare(good, bad);

  CHECK((verdict.findings.empty() && verdict.gaps.empty()));
  CHECK(verdict.summary.tokens == 5);
}

TEST_CASE("A wrong position id is a finding even if no row shows it", "[tokens]") {
  const std::vector<Text> texts = {{1, 2, 3, 4, 5, 6}, {2, 4, 6, 8, 1, 3}};
  SyntheticEngine good(texts, 1);
  SyntheticEngine bad(texts, 2);
  good.Score(2, false);
  bad.Decode(3, 8);
  ++bad.run.passes[2].positions[1];

  const TokenVerdict verdict = Compare(good, bad);

  REQUIRE(verdict.findings.size() == 1);
  CHECK(verdict.findings[0].token == 4);
  CHECK(verdict.findings[0].evidence[0].bad == "5");
}

TEST_CASE("The sketch of a fused row follows from its parts', whatever their widths", "[tokens]") {
  const std::int64_t first = GENERATE(1, 13, 576, 4096);
  std::vector<float> values(first + 37);
  std::mt19937 random(first);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  const auto sketch_of = [&](std::int64_t from, std::int64_t count) {
    RowSketch sketch = {};
    SketchRows({&values[from], ElementType::kFloat32, {1, 1, 1, count}, {0, 0, 0, 1}},
               BestInstructionSet(), &sketch);
    return sketch;
  };

  const RowSketch whole = sketch_of(0, first + 37);
  const RowSketch head = sketch_of(0, first);
  const RowSketch tail = Shifted(sketch_of(first, 37), first);

  for (int bucket = 0; bucket < kRowBuckets; ++bucket) {
    CHECK(std::abs(whole.real[bucket] - head.real[bucket] - tail.real[bucket]) < 1e-4);
    CHECK(std::abs(whole.imaginary[bucket] - head.imaginary[bucket] - tail.imaginary[bucket]) <
          1e-4);
  }
}

}  // namespace
}  // namespace tensortap::analysis::testing
