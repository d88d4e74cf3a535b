#include "tools/analysis/compare/by_token.h"

#include <algorithm>
#include <filesystem>
#include <memory>
#include <tuple>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/dumps/coverage.h"
#include "tools/analysis/dumps/dump_reader.h"
#include "tools/analysis/tokens/token_verdict.h"

namespace tensortap::analysis {
namespace {

struct TokenSide {
  TokenRun tokens;
  std::unique_ptr<Dump> first_state;
  bool has_trained = false;
  bool hides_modules = false;
};

absl::StatusOr<TokenSide> ReadTokenSide(const Run& run, const Mapping& mapping,
                                        const OnBytes& on_bytes) {
  absl::StatusOr<TokenRun> tokens = ReadTokenRun(run, mapping, on_bytes);
  if (!tokens.ok()) return tokens.status();
  TokenSide side = {.tokens = *std::move(tokens), .first_state = nullptr};
  // Each run is covered on its own, since the two number their steps and ranks differently.
  const Coverage coverage = CoverageOf(run);
  AddEachOnce(coverage.gaps, side.tokens.gaps);
  for (const std::string& what : coverage.exclusions)
    side.tokens.notes.push_back("Not compared: " + what);
  for (const Source& source : run.sources) {
    absl::StatusOr<std::unique_ptr<Dump>> state = ReadDump(source, on_bytes, Files::kState);
    if (!state.ok()) return state.status();
    const Dump& dump = **state;
    const std::string folder = std::filesystem::path(source.file).parent_path();
    for (const std::string& gap : dump.gaps)
      side.tokens.gaps.push_back(absl::StrCat(folder, ": ", gap));
    for (const std::string& what : dump.unseen) {
      if (!MayHideResults(what, dump) && !absl::StrContains(what, "compiled region")) continue;
      side.hides_modules = true;
      AddEachOnce({what}, side.tokens.gaps);
    }
    side.has_trained |= !TrainingState(dump).losses().empty();
    if (side.first_state == nullptr) side.first_state = *std::move(state);
  }
  return side;
}

bool HaveSameBatches(const TokenRun& good, const TokenRun& bad) {
  const auto batch_of = [](const TokenPass& pass) {
    return std::tie(pass.batch, pass.ids, pass.mask);
  };
  return std::ranges::equal(good.passes, bad.passes, {}, batch_of, batch_of);
}

bool IsOneRun(const Run& good, const Run& bad) {
  std::error_code error;
  return std::filesystem::equivalent(good.path, bad.path, error);
}

void TakeTokenVerdict(TokenVerdict verdict, const ComparisonOptions& options,
                      Comparison& comparison) {
  for (Finding& finding : verdict.findings) {
    // A later jump may only follow from the first, but a later weight or setting can't.
    const bool is_independent =
        finding.cause == Cause::kParameter || finding.cause == Cause::kSetting;
    if (options.SetsAside(finding)) {
      comparison.set_aside.push_back(std::move(finding));
    } else if (comparison.findings.empty() || is_independent) {
      comparison.findings.push_back(std::move(finding));
    }
  }
  AddEachOnce(verdict.gaps, comparison.gaps);
  AddEachOnce(verdict.notes, comparison.notes);
  if (options.baseline)
    comparison.notes.emplace_back("--baseline is not used for the tokens' rows.");
  comparison.layers = std::move(verdict.layers);
  comparison.tokens = std::make_shared<TokenSummary>(std::move(verdict.summary));
}

}  // namespace

absl::StatusOr<Comparison> CompareByToken(const Run& good_run, const Run& bad_run,
                                          const ComparisonOptions& options,
                                          absl::FunctionRef<absl::StatusOr<Comparison>()> by_call) {
  absl::StatusOr<TokenSide> good = ReadTokenSide(good_run, Mapping(), options.on_bytes);
  if (!good.ok()) return good.status();
  absl::StatusOr<TokenSide> bad = ReadTokenSide(bad_run, options.mapping, options.on_bytes);
  if (!bad.ok()) return bad.status();
  Comparison comparison;
  comparison.good_path = good_run.path;
  comparison.bad_path = bad_run.path;
  const bool is_one_run = IsOneRun(good_run, bad_run);
  if (is_one_run) {
    if (!KeepPasses(good->tokens, false) || !KeepPasses(bad->tokens, true)) return by_call();
    comparison.notes.emplace_back(
        "Both paths are one run, so its generation is taken as the bad run, and its other passes "
        "as the good run.");
  }
  const bool both_trained = !is_one_run && good->has_trained && bad->has_trained;
  const bool has_same_batches = HaveSameBatches(good->tokens, bad->tokens);
  const bool uses_tf32 = UsesTf32(*good->first_state, false) ||
                         (options.strictness.ignores_dtypes && UsesTf32(*bad->first_state, false));
  const TokenRules rules = {.strictness = options.strictness,
                            .inner_epsilon = uses_tf32 ? EpsilonOf(ElementType::kFloat16) : 0,
                            .hides_modules = good->hides_modules || bad->hides_modules};
  TakeTokenVerdict(CompareTokens(good->tokens, bad->tokens, rules), options, comparison);
  AddSettingDifferences(Alignment(*good->first_state, *bad->first_state, options.mapping),
                        comparison.settings);
  std::erase_if(comparison.settings, [](const SettingDifference& each) {
    return each.name.starts_with("optimizer") || each.name.starts_with("clipping");
  });
  if (!both_trained) return comparison;
  if (!has_same_batches) {
    comparison.gaps.emplace_back(
        "Both runs trained, but on batches of another form, so only their forward passes were "
        "compared.");
    return comparison;
  }
  // Only the calls' judge sees a wrong gradient, and knows how far training lets weights drift.
  const bool has_findings = !comparison.findings.empty();
  if (has_findings && comparison.findings[0].place.step == bad->first_state->step)
    return comparison;
  absl::StatusOr<Comparison> of_calls = by_call();
  if (!of_calls.ok() || has_findings || !of_calls->findings.empty()) return of_calls;
  AddEachOnce(of_calls->gaps, comparison.gaps);
  return comparison;
}

}  // namespace tensortap::analysis
