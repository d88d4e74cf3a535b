#include "tools/analysis/tokens/token_findings.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "tools/analysis/constants/constants.h"
#include "tools/analysis/judge/distance.h"

namespace tensortap::analysis {
namespace {

std::string_view NameOfFloatType(ElementType type) {
  if (type == ElementType::kBfloat16) return "bfloat16";
  if (type == ElementType::kFloat16) return "float16";
  return type == ElementType::kFloat32 ? "float32" : "float64";
}

const ModuleDescription* DescriptionOf(const TokenRun& run, const TokenCell& cell,
                                       const std::string& module) {
  const Id index = run.passes[cell.pass].description;
  if (index == kNone) return nullptr;
  const auto found = run.descriptions[index].find(module);
  return found == run.descriptions[index].end() ? nullptr : &found->second;
}

class TokenExplainer {
 public:
  explicit TokenExplainer(const JudgedTokens& judged)
      : judged_(judged),
        good_(judged.good),
        bad_(judged.bad),
        tokens_(judged.alignment.tokens),
        sites_(judged.judgement.sites) {
    std::set<std::pair<Id, Id>> seen;
    for (std::size_t token = 0; token < tokens_.size(); ++token) {
      const CellPair& cells = judged.alignment.cells[token];
      if (seen.emplace(good_.passes[cells.good.pass].description,
                       bad_.passes[cells.bad.pass].description)
              .second)
        first_with_weights_.push_back(token);
    }
  }

  std::vector<Finding> Explain(const std::optional<UnexplainedGap>& gap) {
    std::map<std::size_t, Finding> by_site;
    for (const TokenJump& jump : judged_.judgement.jumps) by_site.emplace(jump.site, OfJump(jump));
    for (std::size_t site = 0; site < sites_.size(); ++site) {
      const auto jump = std::ranges::find(judged_.judgement.jumps, site, &TokenJump::site);
      if (auto finding = OfModule(site, jump == judged_.judgement.jumps.end() ? nullptr : &*jump))
        by_site.insert_or_assign(site, *std::move(finding));
    }
    std::vector<Finding> findings;
    findings.reserve(by_site.size() + 1);
    for (auto& [site, finding] : by_site) findings.push_back(std::move(finding));
    // A wrong position also shows as a jump, and is that jump's cause.
    if (std::optional<Finding> moved = OfPositions()) {
      const bool is_later = !findings.empty() && findings[0].token < moved->token;
      findings.insert(findings.begin() + (is_later ? 1 : 0), *std::move(moved));
    }
    if (findings.empty() && gap) findings.push_back(OfGap(*gap));
    return findings;
  }

 private:
  // Returns the token with the earliest place of those that `shows` accepts.
  [[nodiscard]] std::optional<std::size_t> Earliest(
      absl::FunctionRef<bool(std::size_t)> shows) const {
    std::optional<std::size_t> first;
    for (std::size_t token = 0; token < tokens_.size(); ++token) {
      if ((!first || tokens_[token].good.place < tokens_[*first].good.place) && shows(token))
        first = token;
    }
    return first;
  }

  // Returns the bad run's name for the module that computed the site's values.
  [[nodiscard]] std::string ModuleOf(const SiteErrors& site) const {
    const bool is_own = !good_.sites[site.site].is_input && site.pair->bad.size() == 1;
    if (is_own || site.enclosing == kNone) return bad_.sites[site.pair->bad[0]].module;
    const TokenSite& outer = good_.sites[site.enclosing];
    const auto same = std::ranges::find(bad_.sites, outer.path, &TokenSite::path);
    return same == bad_.sites.end() ? outer.module : same->module;
  }

  [[nodiscard]] Finding At(const std::string& module, std::size_t token) const {
    const TokenPair& pair = tokens_[token];
    const TokenPass& pass = bad_.passes[pair.bad.cell.pass];
    Finding finding;
    Place& place = finding.place;
    if (const ModuleDescription* description = DescriptionOf(bad_, pair.bad.cell, module))
      place = Place::Of(*bad_.modules, description->entry);
    place.step = pass.step;
    place.rank = pass.rank;
    place.file = pass.file;
    place.name = module.empty() ? "the model's result" : module;
    place.module =
        module.empty() ? "" : absl::StrCat(ModulePathOf(module), " (", ModuleClassOf(module), ")");
    finding.token = pair.good.place;
    finding.sequence = judged_.alignment.sequences[pair.sequence].good_number;
    return finding;
  }

  [[nodiscard]] Evidence RowsAt(const SiteErrors& site, std::size_t token, double allowed) const {
    const RowDistance row =
        judged_.sites.Measure(*site.pair, judged_.alignment.cells[token]).value_or(RowDistance());
    const auto describe = [](const TokenRun& run, const std::vector<Id>& parts,
                             const TokenCell& cell, double norm) {
      const TokenPass& pass = run.passes[cell.pass];
      return absl::StrFormat(
          "%s, norm %.6g, in row %d and column %d of a pass of [%d, %d] in step %d",
          NameOfFloatType(run.sites[parts[0]].type), norm, cell.row, cell.column, pass.batch,
          pass.tokens, pass.step);
    };
    const TokenSite& own = bad_.sites[site.pair->bad[0]];
    return {.call = own.module.empty() ? "the model's result" : own.module,
            .slot = own.is_input ? "input" : "output",
            .good = describe(good_, site.pair->good, tokens_[token].good.cell, row.good_norm),
            .bad = describe(bad_, site.pair->bad, tokens_[token].bad.cell, row.bad_norm),
            .error = std::isfinite(site.errors[token]) ? std::optional<double>(site.errors[token])
                                                       : std::nullopt,
            .allowed = allowed};
  }

  [[nodiscard]] Finding OfJump(const TokenJump& jump) const {
    const SiteErrors& site = sites_[jump.site];
    Finding finding = At(ModuleOf(site), jump.token);
    const TokenSite& own = bad_.sites[site.pair->bad[0]];
    finding.summary = own.is_input ? absl::StrCat("Its own code computes another input for ",
                                                  PathToShow(own), ".")
                                   : "Its output differs by more than its input explains.";
    if (own.module.empty())
      finding.summary = "The model's own code changes its result after the last module.";
    if (own.is_input && site.enclosing == kNone)
      finding.summary = "The model's own code computes another input for it.";
    if (std::isinf(site.errors[jump.token]))
      finding.summary += " Only one run has a NaN or an infinity there.";
    finding.input_error = site.inherited[jump.token];
    finding.excess = jump.excess;
    finding.evidence = {RowsAt(site, jump.token, jump.allowed)};
    finding.hint = HintFor(site, jump.token);
    return finding;
  }

  [[nodiscard]] std::string HintFor(const SiteErrors& site, std::size_t token) const {
    const TokenPair& pair = tokens_[token];
    for (const auto& [name, own] : {std::pair{"bad", &pair.bad}, {"good", &pair.good}}) {
      if (own->is_masked)
        return absl::StrCat(
            "The ", name, " run's attention mask hides this token, and the other run's does not.");
      if (own->unmasked_padding > 0 && own->place <= 1) {
        return absl::StrFormat(
            "The %s run's attention mask lets this sequence see %d more tokens before its first. "
            "If those are padding, the mask should hide them.",
            name, own->unmasked_padding);
      }
    }
    if (CountsPadding(pair) && site.inherited[token] == 0 &&
        good_.sites[site.site].input == kNone && !good_.sites[site.site].is_input) {
      return absl::StrFormat(
          "Its position id is %d in the good run and %d in the bad run, because one of them counts "
          "the padding. Pass position_ids to both.",
          pair.good.position.value_or(0), pair.bad.position.value_or(0));
    }
    const ElementType good_type = good_.sites[site.pair->good[0]].type;
    const ElementType bad_type = bad_.sites[site.pair->bad[0]].type;
    if (EpsilonOf(bad_type) > EpsilonOf(good_type) && !judged_.rules.strictness.ignores_dtypes) {
      return absl::StrCat("Its dtype is ", NameOfFloatType(bad_type), " in the bad run, and ",
                          NameOfFloatType(good_type),
                          " in the good run. If that is intended, add --ignore-dtypes.");
    }
    if (const std::string part = FusedPartsOf(*site.pair); !part.empty()) return part;
    for (const auto& [name, own] : {std::pair{"bad", &pair.bad}, {"good", &pair.good}}) {
      const bool is_cached = own->place > own->cell.column;
      if (is_cached && good_.sites[site.site].is_input &&
          absl::StrContainsIgnoreCase(ModuleOf(site), "att")) {
        return absl::StrCat(
            "The ", name,
            " run read the earlier tokens from a cache here. Look at this layer's cache, "
            "its dtype and the mask.");
      }
    }
    const double error = MedianOf(site.errors);
    const double narrow = RoundingOf(EpsilonOf(ElementType::kBfloat16));
    if (!site.is_narrow && error > narrow / 3 && error < 3 * narrow)
      return "The error has about the size of rounding to bfloat16.";
    return "";
  }

  [[nodiscard]] std::string FusedPartsOf(const SitePair& pair) const {
    if (pair.good.size() == pair.bad.size()) return "";
    const auto names = [](const TokenRun& run, const std::vector<Id>& sites) {
      return absl::StrJoin(sites, ", ",
                           [&](std::string* out, Id site) { *out += PathToShow(run.sites[site]); });
    };
    return absl::StrCat("The bad run's ", names(bad_, pair.bad),
                        " was compared with the good run's ", names(good_, pair.good), ".");
  }

  // A weight or an epsilon may differ by too little to stand out from the rows' noise.
  [[nodiscard]] std::optional<Finding> OfModule(std::size_t index, const TokenJump* jump) const {
    const SiteErrors& site = sites_[index];
    const TokenSite& good_site = good_.sites[site.site];
    const TokenSite& bad_site = bad_.sites[site.pair->bad[0]];
    if (good_site.is_input || site.pair->good.size() + site.pair->bad.size() > 2)
      return std::nullopt;
    for (const std::size_t start : first_with_weights_) {
      const CellPair& cells = judged_.alignment.cells[start];
      const ModuleDescription* const good = DescriptionOf(good_, cells.good, good_site.module);
      const ModuleDescription* const bad = DescriptionOf(bad_, cells.bad, bad_site.module);
      if (good == nullptr || bad == nullptr) continue;
      const auto begin = [&](Cause cause, Evidence evidence) {
        const std::size_t token = jump != nullptr ? jump->token : Earliest([&](std::size_t each) {
                                                                    return site.errors[each] > 0;
                                                                  }).value_or(start);
        Finding finding = At(bad_site.module, token);
        finding.cause = cause;
        finding.evidence = {std::move(evidence)};
        if (jump != nullptr) finding.evidence.push_back(RowsAt(site, token, jump->allowed));
        return finding;
      };
      if (good->epsilon && bad->epsilon &&
          std::abs(*good->epsilon - *bad->epsilon) > kSameEpsilon * *good->epsilon) {
        Finding finding = begin(Cause::kSetting, {.call = bad_site.module,
                                                  .slot = "epsilon",
                                                  .good = absl::StrCat(*good->epsilon),
                                                  .bad = absl::StrCat(*bad->epsilon)});
        finding.summary = "Its epsilon differs between the runs.";
        return finding;
      }
      if (std::optional<Evidence> weight =
              DifferingWeight(site, good->entry, bad->entry, jump != nullptr)) {
        weight->call = bad_site.module;
        Finding finding = begin(Cause::kParameter, *weight);
        finding.parameter =
            absl::StrCat(PathToShow(bad_site), ".", absl::StripPrefix(weight->slot, "parameters."));
        finding.summary =
            absl::StrCat("Its weight ", finding.parameter, " differs between the runs.");
        finding.hint = "If one run gets its weights from the other, this one may be stale.";
        return finding;
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Evidence> DifferingWeight(const SiteErrors& site, Id good_entry,
                                                        Id bad_entry, bool has_jump) const {
    const Dump& good = *good_.modules;
    const Dump& bad = *bad_.modules;
    for (const Id bad_slot : bad.SlotsOf(bad_entry)) {
      const Id good_slot = good.FindSlot(good_entry, bad.PathAt(bad_slot));
      if (good_slot == kNone || !bad.IsTensorAt(bad_slot) || good.shards.contains(good_slot) ||
          bad.shards.contains(bad_slot))
        continue;
      const Distance distance =
          DistanceBetween(good, good_slot, bad, bad_slot, /*ignores_dtypes=*/true);
      const double good_epsilon = EpsilonOf(good.FormAt(good_slot).element);
      const double bad_epsilon = EpsilonOf(bad.FormAt(bad_slot).element);
      const double allowed =
          good_epsilon == bad_epsilon ? kReplicaDistance : 2 * std::max(good_epsilon, bad_epsilon);
      if (distance.kind != Distance::Kind::kNumbers || distance.relative <= allowed) continue;
      // If the rows agree far better than the weights, those are only stored in another form.
      if (!has_jump &&
          distance.relative > kWeightPerRowError * std::hypot(MedianOf(site.errors), site.rounding))
        continue;
      return Evidence{.call = "",
                      .slot = bad.PathAt(bad_slot),
                      .good = DescribeValue(good, good_slot),
                      .bad = DescribeValue(bad, bad_slot),
                      .error = distance.relative,
                      .allowed = allowed};
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Finding> OfPositions() const {
    const std::optional<std::size_t> token = Earliest([this](std::size_t each) {
      const TokenPair& pair = tokens_[each];
      return pair.good.position && pair.bad.position && pair.good.position != pair.bad.position &&
             !CountsPadding(pair) && pair.good.unmasked_padding + pair.bad.unmasked_padding == 0 &&
             !pair.good.is_masked && !pair.bad.is_masked;
    });
    if (!token) return std::nullopt;
    const auto site = std::ranges::find_if(sites_, [&](const SiteErrors& each) {
      return each.errors[*token] >
             kNarrowSustainedGain * std::hypot(each.inherited[*token], each.rounding);
    });
    Finding finding =
        At(sites_.empty() ? "" : ModuleOf(site == sites_.end() ? sites_[0] : *site), *token);
    const TokenPair& pair = tokens_[*token];
    finding.cause = Cause::kInput;
    finding.summary = "The token's position id differs between the runs.";
    finding.evidence = {{.call = finding.place.name,
                         .slot = "position_ids",
                         .good = absl::StrCat(pair.good.position.value_or(0)),
                         .bad = absl::StrCat(pair.bad.position.value_or(0))}};
    return finding;
  }

  [[nodiscard]] Finding OfGap(const UnexplainedGap& gap) const {
    Finding finding = At("", gap.token);
    finding.summary =
        "The next token's log-probability differs by more than the last compared module explains.";
    finding.excess = std::abs(gap.bad - gap.good) / gap.allowed;
    finding.evidence = {{.call = finding.place.name,
                         .slot = "log-probability",
                         .good = absl::StrCat(gap.good),
                         .bad = absl::StrCat(gap.bad)}};
    finding.hint =
        "Look at the head, and at any temperature or other scale that only one run applies to the "
        "logits.";
    return finding;
  }

  const JudgedTokens& judged_;
  const TokenRun& good_;
  const TokenRun& bad_;
  const std::vector<TokenPair>& tokens_;
  const std::vector<SiteErrors>& sites_;
  // Each of these tokens is the first that two descriptions of the models' weights apply to.
  std::vector<std::size_t> first_with_weights_;
};

}  // namespace

std::string PathToShow(const TokenSite& site) {
  return site.module.empty() ? "the model's result" : std::string(ModulePathOf(site.module));
}

std::vector<Finding> ExplainTokens(const JudgedTokens& tokens,
                                   const std::optional<UnexplainedGap>& gap) {
  return TokenExplainer(tokens).Explain(gap);
}

}  // namespace tensortap::analysis
