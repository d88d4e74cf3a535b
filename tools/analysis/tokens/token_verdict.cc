#include "tools/analysis/tokens/token_verdict.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <span>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/user_text.h"
#include "tools/analysis/constants/constants.h"
#include "tools/analysis/tokens/token_findings.h"

namespace tensortap::analysis {
namespace {

struct LogProb {
  double value = NAN;
  double largest_logit = 0;  // This is 0 if the model gave the value itself.
};

LogProb LogProbAfter(const TokenRun& run, const TokenCell& cell, std::int32_t next_id) {
  const TokenPass& pass = run.passes[cell.pass];
  const bool is_in_pass =
      cell.column + 1 < pass.tokens && pass.ids[pass.IndexOf(cell.row, cell.column + 1)] == next_id;
  const float* logit =
      is_in_pass ? pass.next_logits.Find(cell.row, cell.column, pass.tokens) : nullptr;
  if (const auto later = pass.later_logits.find(next_id);
      logit == nullptr && later != pass.later_logits.end())
    logit = later->second.Find(cell.row, cell.column, pass.tokens);
  if (const float* total = pass.log_sum_exp.Find(cell.row, cell.column, pass.tokens);
      total != nullptr && logit != nullptr)
    return {double{*logit} - *total, std::max(std::abs(*logit), std::abs(*total))};
  if (!is_in_pass || pass.log_probs.empty()) return {};
  const float given = pass.log_probs[pass.IndexOf(cell.row, cell.column) - cell.row];
  return {.value = given == INFINITY ? NAN : given};
}

// Fills in the sequences, and returns the earliest gap that the last compared rows don't explain.
std::optional<UnexplainedGap> AddSequences(const TokenRun& good, const TokenRun& bad,
                                           const TokenAlignment& alignment, const SiteErrors* last,
                                           TokenSummary& summary) {
  std::optional<UnexplainedGap> first;
  for (const SequencePair& pair : alignment.sequences) {
    SequenceSummary sequence = {.good_number = pair.good_number,
                                .bad_number = pair.bad_number,
                                .ids = {},
                                .good_log_probs = {NAN},
                                .bad_log_probs = {NAN},
                                .first_token = pair.first,
                                .token_count = pair.length};
    for (const TokenPair& token : std::span(alignment.tokens).subspan(pair.first, pair.length))
      sequence.ids.push_back(token.good.id);
    if (pair.next_id) sequence.ids.push_back(*pair.next_id);
    for (std::size_t place = 1; place < sequence.ids.size(); ++place) {
      const std::size_t token = pair.first + place - 1;
      const LogProb in_good = LogProbAfter(good, alignment.cells[token].good, sequence.ids[place]);
      const LogProb in_bad = LogProbAfter(bad, alignment.cells[token].bad, sequence.ids[place]);
      sequence.good_log_probs.push_back(in_good.value);
      sequence.bad_log_probs.push_back(in_bad.value);
      if (last == nullptr) continue;
      const double logit = std::max({in_good.largest_logit, in_bad.largest_logit, kUsualLogit});
      const double allowed =
          kLogProbSpread * logit * std::hypot(last->errors[token], last->rounding);
      if (std::abs(in_bad.value - in_good.value) > allowed &&
          (!first ||
           alignment.tokens[token].good.place < alignment.tokens[first->token].good.place)) {
        first = {.token = token, .good = in_good.value, .bad = in_bad.value, .allowed = allowed};
      }
    }
    summary.sequences.push_back(std::move(sequence));
  }
  return first;
}

// A layer is a member of the outermost numbered list of modules, or a module that holds no such
// list and is in none.
bool IsLayerPath(const std::string& path, const std::set<std::string_view>& paths) {
  const std::vector<std::string_view> parts = absl::StrSplit(path, '.');
  const auto number = std::ranges::find_if(
      parts, [](std::string_view part) { return std::ranges::all_of(part, absl::ascii_isdigit); });
  if (number != parts.end()) return !path.empty() && number + 1 == parts.end();
  const auto child = paths.lower_bound(path + ".");
  return child == paths.end() || !child->starts_with(path + ".");
}

void AddMapAndLayers(const TokenRun& good, const TokenRun& bad, TokenJudgement& judgement,
                     TokenVerdict& verdict) {
  std::set<std::string_view> paths;
  for (const SiteErrors& site : judgement.sites) paths.insert(good.sites[site.site].path);
  const auto rms = [](const std::vector<float>& values, const std::vector<float>& measured) {
    double squares = 0;
    double count = 0;
    for (std::size_t token = 0; token < values.size(); ++token) {
      if (!std::isfinite(measured[token])) continue;
      squares += double{values[token]} * values[token];
      ++count;
    }
    return count == 0 ? 0 : std::sqrt(squares / count);
  };
  absl::flat_hash_map<Id, const SiteErrors*> by_site;
  for (const SiteErrors& site : judgement.sites) by_site[site.site] = &site;
  for (const SiteErrors& site : judgement.sites) {
    const TokenSite& own = good.sites[site.site];
    if (own.is_input) continue;
    const bool is_fused = site.pair->good.size() + site.pair->bad.size() > 2;
    verdict.summary.fused_modules += is_fused ? 1 : 0;
    const std::string name =
        PathToShow(site.pair->bad.size() == 1 ? bad.sites[site.pair->bad[0]] : own);
    const bool is_layer = IsLayerPath(own.path, paths);
    if (is_layer) {
      const auto input = by_site.find(own.input);
      const bool has_input = input != by_site.end();
      const std::vector<float>& given = has_input ? input->second->errors : site.inherited;
      verdict.layers.push_back(
          {.module = name, .input = rms(given, given), .output = rms(site.errors, site.errors)});
    }
    verdict.summary.map.push_back(
        {.module = name, .is_layer = is_layer || own.module.empty(), .errors = site.errors});
  }
}

// A module without a partner is still checked by those after it, unless none of those has one.
void ReportLoneModules(const TokenRun& run, bool is_good, const TokenJudgement& judgement,
                       bool has_log_probs, TokenVerdict& verdict) {
  absl::flat_hash_set<Id> paired;
  for (const SiteErrors& site : judgement.sites) {
    for (const Id id : is_good ? site.pair->good : site.pair->bad) paired.insert(id);
  }
  std::vector<const TokenSite*> lone;
  std::size_t checked = 0;
  for (const Id id : run.order) {
    const TokenSite& site = run.sites[id];
    if (paired.contains(id)) checked = lone.size();
    if (!paired.contains(id) && !site.is_input && !site.module.empty()) lone.push_back(&site);
  }
  const std::string_view name = is_good ? "good" : "bad";
  if (checked < lone.size() && !has_log_probs && !paired.empty()) {
    verdict.gaps.push_back(
        absl::StrCat("The ", name, " run's ", PathToShow(*lone[checked]),
                     " has no partner, and nothing that follows it was compared."));
  } else if (!lone.empty()) {
    verdict.notes.push_back(absl::StrCat(
        "Compared only through later results: the ", name, " run's ", PathToShow(*lone[0]),
        lone.size() > 1 ? absl::StrCat(" and ", Counted(lone.size() - 1, "more module")) : "",
        "."));
  }
}

}  // namespace

LogProbGaps TokenSummary::Gaps() const {
  LogProbGaps gaps;
  for (const SequenceSummary& sequence : sequences) {
    for (int place = 0; place < std::ssize(sequence.ids); ++place) {
      const double gap = std::abs(sequence.bad_log_probs[place] - sequence.good_log_probs[place]);
      if (std::isnan(gap)) continue;
      gaps.mean += gap;
      if (gaps.count++ > 0 && gap <= gaps.largest) continue;
      gaps.largest = gap;
      gaps.sequence = sequence.good_number;
      gaps.token = place;
    }
  }
  if (gaps.count > 0) gaps.mean /= static_cast<double>(gaps.count);
  return gaps;
}

TokenVerdict CompareTokens(TokenRun& good, TokenRun& bad, const TokenRules& rules) {
  SitePairs sites(good, bad);
  const TokenAlignment alignment = AlignTokens(good, bad, sites);
  sites.SettleSquarePasses(alignment.cells);
  sites.PairFusedModules(alignment.cells);
  TokenJudgement judgement = JudgeTokens(good, bad, sites, alignment, rules);

  TokenVerdict verdict;
  verdict.summary.tokens = alignment.tokens.size();
  // If the logits themselves were compared, they say more than one log-probability can.
  const SiteErrors* last = judgement.sites.size() > 1 ? &judgement.sites.back() : nullptr;
  if (last != nullptr && good.sites[last->site].module.empty()) last = nullptr;
  const std::optional<UnexplainedGap> gap =
      AddSequences(good, bad, alignment, last, verdict.summary);
  verdict.findings = ExplainTokens({good, bad, sites, alignment, judgement, rules}, gap);
  const auto append = [&verdict](const auto& part) {
    verdict.gaps.insert(verdict.gaps.end(), part.gaps.begin(), part.gaps.end());
    verdict.notes.insert(verdict.notes.end(), part.notes.begin(), part.notes.end());
  };
  append(alignment);
  append(judgement);
  append(good);
  append(bad);
  const bool has_log_probs = verdict.summary.Gaps().count > 0;
  ReportLoneModules(good, /*is_good=*/true, judgement, has_log_probs, verdict);
  ReportLoneModules(bad, /*is_good=*/false, judgement, has_log_probs, verdict);
  if (verdict.findings.empty() && std::ranges::any_of(alignment.tokens, CountsPadding)) {
    verdict.notes.emplace_back(
        "One run's position ids also count the padding before each sequence. That changes no "
        "result "
        "here, as rotary embeddings depend only on the distances between tokens.");
  }
  AddMapAndLayers(good, bad, judgement, verdict);
  return verdict;
}

bool KeepPasses(TokenRun& run, bool keeps_generation) {
  std::set<std::pair<std::int64_t, std::int64_t>> continued;  // Each is a rank and a cache.
  for (const TokenPass& pass : run.passes) {
    if (pass.given_cache && pass.past.value_or(0) > 0)
      continued.emplace(pass.rank, *pass.given_cache);
  }
  std::erase_if(run.passes, [&](const TokenPass& pass) {
    return continued.contains({pass.rank, pass.returned_cache.value_or(-1)}) != keeps_generation;
  });
  std::erase_if(run.order, [&](Id site) {
    return std::ranges::none_of(run.passes, [&](const TokenPass& pass) {
      return site < pass.rows.size() && !pass.rows[site].values.empty();
    });
  });
  return !run.passes.empty();
}

}  // namespace tensortap::analysis
