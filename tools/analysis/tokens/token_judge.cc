#include "tools/analysis/tokens/token_judge.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/user_text.h"
#include "tools/analysis/constants/constants.h"

namespace tensortap::analysis {
namespace {

bool Encloses(std::string_view outer, std::string_view inner) {
  return outer.empty() ? !inner.empty()
                       : inner.size() > outer.size() && inner.starts_with(outer) &&
                             inner[outer.size()] == '.';
}

// Sites are fellows if they differ only in their layers' numbers.
std::string FamilyOf(const TokenSite& site) {
  std::string family = site.path;
  std::erase_if(family, absl::ascii_isdigit);
  // The digits in a name such as "ln_1" or "fc2" number no layer.
  const std::string_view name = std::string_view(site.path).substr(site.path.rfind('.') + 1);
  const bool is_layer = std::ranges::all_of(name, absl::ascii_isdigit);
  return absl::StrCat(family, " ", is_layer ? "" : name, site.is_input ? " input" : "");
}

bool IsRotary(const TokenSite& site) {
  return absl::StrContainsIgnoreCase(site.module, "rotary") ||
         absl::StrContainsIgnoreCase(site.module, "rope");
}

// Measures the sites in order, and works out which error each was given.
class ErrorFollower {
 public:
  ErrorFollower(const TokenRun& good, const TokenRun& bad, const SitePairs& sites,
                const TokenAlignment& alignment, const TokenRules& rules)
      : good_(good), bad_(bad), sites_(sites), alignment_(alignment), rules_(rules) {}

  void Follow(TokenJudgement& result) {
    MeasureSites(result.sites);
    SetAsideRewrites(result);
    std::vector<SiteErrors*> measured(good_.sites.size());
    for (SiteErrors& site : result.sites) measured[site.site] = &site;
    levels_.resize(good_.sites.size());
    double rounding = kFloat32Rounding;
    for (std::size_t at = 0; at < good_.order.size(); ++at) {
      const Id id = good_.order[at];
      std::vector<float> level = InheritedAt(at);
      SiteErrors* const site = measured[id];
      if (site != nullptr) {
        site->inherited = level;
        rounding = site->rounding;
      }
      for (std::size_t token = 0; token < level.size(); ++token) {
        const bool is_known = site != nullptr && std::isfinite(site->errors[token]);
        level[token] =
            is_known ? site->errors[token] : static_cast<float>(std::hypot(level[token], rounding));
      }
      levels_[id] = std::move(level);
      if (site == nullptr) continue;
      for (const Id part : site->pair->good) levels_[part] = levels_[id];
    }
  }

 private:
  // Returns the output of the innermost module that is running when the site at `at` is reached.
  [[nodiscard]] Id EnclosingAt(std::size_t at) const {
    const std::string& path = good_.sites[good_.order[at]].path;
    for (const Id later : std::span(good_.order).subspan(at + 1)) {
      const TokenSite& site = good_.sites[later];
      if (!site.is_input && !site.module.empty() && Encloses(site.path, path)) return later;
    }
    return kNone;
  }

  void MeasureSites(std::vector<SiteErrors>& measured) const {
    std::vector<std::size_t> place(good_.sites.size());
    for (std::size_t at = 0; at < good_.order.size(); ++at) place[good_.order[at]] = at;
    std::multimap<std::size_t, const SitePair*> by_place;
    for (const SitePair& pair : sites_.pairs())
      by_place.emplace(place[std::ranges::max(pair.good, {}, [&](Id id) { return place[id]; })],
                       &pair);
    // Once a tensor has been rounded to a narrow type, all that follows has that much noise.
    std::vector<double> epsilons;
    epsilons.reserve(good_.order.size());
    double epsilon = rules_.inner_epsilon;
    for (const Id id : good_.order)
      epsilons.push_back(epsilon = std::max(epsilon, EpsilonOf(good_.sites[id].type)));
    epsilon = EpsilonOf(ElementType::kFloat32);  // The sketches are summed in float32.
    for (const auto& [at, pair] : by_place) {
      epsilon = std::max(epsilon, epsilons[at]);
      if (rules_.strictness.ignores_dtypes)
        epsilon = std::max(epsilon, EpsilonOf(bad_.sites[pair->bad[0]].type));
      SiteErrors site = {.pair = pair,
                         .site = good_.order[at],
                         .enclosing = EnclosingAt(at),
                         .rounding = RoundingOf(epsilon),
                         .is_narrow = epsilon > EpsilonOf(ElementType::kFloat32),
                         .errors = ErrorsOf(*pair),
                         .inherited = {}};
      if (!std::isnan(MedianOf(site.errors))) measured.push_back(std::move(site));
    }
  }

  [[nodiscard]] std::vector<float> ErrorsOf(const SitePair& pair) const {
    // Moving a whole sequence changes a rotary embedding, but not the attention that uses it.
    const bool is_rotary = IsRotary(good_.sites[pair.good[0]]);
    std::vector<std::optional<RowDistance>> rows;
    std::vector<float> norms;
    for (std::size_t token = 0; token < alignment_.cells.size(); ++token) {
      const bool is_moved = is_rotary && CountsPadding(alignment_.tokens[token]);
      rows.push_back(is_moved ? std::nullopt : sites_.Measure(pair, alignment_.cells[token]));
      if (rows.back() && std::isfinite(rows.back()->good_norm))
        norms.push_back(static_cast<float>(rows.back()->good_norm));
    }
    const double smallest_norm = norms.empty() ? 0 : kSmallestRowNorm * MedianOf(std::move(norms));
    std::vector<float> errors;
    errors.reserve(rows.size());
    for (const auto& row : rows)
      errors.push_back(row ? static_cast<float>(row->relative(smallest_norm)) : NAN);
    return errors;
  }

  // One name may stand for different things. In vLLM, for example, `act_fn` also multiplies by the
  // gate. Such a site is unrelated in every layer, and yet the first layer goes on in agreement.
  void SetAsideRewrites(TokenJudgement& result) const {
    if (rules_.strictness.is_exact) return;
    std::map<std::string, std::vector<std::size_t>> families;
    std::vector<double> medians;
    for (const SiteErrors& site : result.sites) {
      families[FamilyOf(good_.sites[site.site])].push_back(medians.size());
      medians.push_back(MedianOf(site.errors));
    }
    for (const auto& [family, members] : families) {
      if (std::ranges::any_of(members,
                              [&](std::size_t at) { return medians[at] < kUnrelatedRows; }))
        continue;
      const SiteErrors& first = result.sites[members[0]];
      const TokenSite& site = good_.sites[first.site];
      const std::string& other = bad_.sites[first.pair->bad[0]].module;
      if (members.size() == 1 &&
          (site.module.empty() || ModuleClassOf(site.module) == ModuleClassOf(other)))
        continue;
      const bool is_in_layer =
          first.enclosing != kNone &&
          std::ranges::any_of(good_.sites[first.enclosing].path, absl::ascii_isdigit);
      std::size_t later = members[0] + 1;
      while (later < medians.size() &&
             (is_in_layer ? result.sites[later].site != first.enclosing
                          : good_.sites[result.sites[later].site].is_input)) {
        ++later;
      }
      if (later == medians.size() || medians[later] > kRewriteRounding * first.rounding) continue;
      result.notes.push_back(
          absl::StrCat("Treated as equivalent code, because later modules agree again: ", site.path,
                       members.size() > 1 ? " and its fellows." : "."));
      for (const std::size_t at : members) result.sites[at].errors.clear();
    }
    std::erase_if(result.sites, [](const SiteErrors& site) { return site.errors.empty(); });
  }

  // An output comes from its module's input and from its children. An input that no module returned
  // was computed by the enclosing module, from that one's input and earlier children.
  std::vector<Id> SourcesAt(std::size_t at) {
    const Id id = good_.order[at];
    const TokenSite& site = good_.sites[id];
    const Id owner = site.is_input ? EnclosingAt(at) : id;
    const std::string_view path = owner == kNone ? std::string_view() : good_.sites[owner].path;
    std::size_t first = open_.size();
    const auto is_inside = [&](const TokenSite& each) {
      return each.path == path || Encloses(path, each.path);
    };
    while (first > 0 && is_inside(good_.sites[open_[first - 1]])) --first;
    const std::size_t recent = std::min(open_.size() - first, kRecentSites);
    std::vector<Id> sources(open_.end() - static_cast<std::ptrdiff_t>(recent), open_.end());
    if (owner != kNone && good_.sites[owner].input != kNone)
      sources.push_back(good_.sites[owner].input);
    if (site.module.empty() && site.input != kNone) sources = {site.input};
    if (!site.is_input) open_.resize(first);
    open_.push_back(id);
    return sources;
  }

  std::vector<float> InheritedAt(std::size_t at) {
    std::vector<float> inherited(alignment_.tokens.size());
    for (const Id source : SourcesAt(at)) {
      for (std::size_t token = 0; token < levels_[source].size(); ++token)
        inherited[token] = std::max(inherited[token], levels_[source][token]);
    }
    // Attention passes on the errors of a sequence's earlier tokens.
    for (const SequencePair& sequence : alignment_.sequences) {
      double squares = 0;
      double count = 0;
      for (float& error : std::span(inherited).subspan(sequence.first, sequence.length)) {
        squares += double{error} * error;
        error = std::max(error, static_cast<float>(std::sqrt(squares / ++count)));
      }
    }
    return inherited;
  }

  const TokenRun& good_;
  const TokenRun& bad_;
  const SitePairs& sites_;
  const TokenAlignment& alignment_;
  const TokenRules& rules_;
  // For each of the good run's sites, this has each token's error, or else a prediction of it.
  std::vector<std::vector<float>> levels_;
  std::vector<Id> open_;  // The modules around these sites have not returned yet.
};

// Judges the gains in error of one family of sites.
class FamilyJudge {
 public:
  FamilyJudge(const TokenAlignment& alignment, const std::vector<SiteErrors>& sites,
              std::span<const std::size_t> members)
      : alignment_(alignment), sites_(sites), members_(members) {
    std::vector<float> usual;
    for (const std::size_t member : members) {
      std::vector<float> gains = GainsOf(sites[member], 1);
      std::erase(gains, 0);
      usual.push_back(static_cast<float>(MedianOf(std::move(gains))));
    }
    for (std::size_t at = 0; at < members.size(); ++at) {
      std::vector<float> others = usual;
      others[at] = NAN;
      const double gain = MedianOf(std::move(others));
      usual_.push_back(std::isnan(gain) ? kGainWithoutFellows
                                        : std::clamp(gain, 1.0, kLargestUsualGain));
      const SiteErrors& site = sites[members[at]];
      const std::vector<float> gains = GainsOf(site, usual_.back());
      double peak = 0;
      double stretch = 0;
      for (const float each : gains) peak = std::fmax(peak, each);
      for (const SequencePair& sequence : alignment.sequences)
        stretch = std::max(stretch, BestStretch(gains, sequence, SustainedGainOf(site)).score);
      peaks_.push_back(peak);
      stretches_.push_back(stretch);
    }
  }

  // If the fellows show jumps of their own, one that is not far beyond theirs is only a doubt.
  void AddJumps(std::vector<TokenJump>& jumps, std::vector<TokenJump>& doubts) const {
    // The largest of more tokens' noise is larger.
    const auto count = static_cast<double>(std::max(alignment_.tokens.size(), kUsualTokenCount));
    const double growth = std::log(count) / std::log(static_cast<double>(kUsualTokenCount));
    for (std::size_t at = 0; at < members_.size(); ++at) {
      const SiteErrors& site = sites_[members_[at]];
      const double least = growth * (site.is_narrow ? kNarrowPeakGain : kWidePeakGain);
      const double peak_limit =
          std::clamp(kFellowsFactor * SecondOfOthers(peaks_, at), least, kLargestWidening * least);
      const double stretch_limit =
          std::clamp(kFellowsFactor * SecondOfOthers(stretches_, at), growth * kStretchScore,
                     kLargestWidening * growth * kStretchScore);
      const double excess = std::max(peaks_[at] / peak_limit, stretches_[at] / stretch_limit);
      const double alone = std::max(peaks_[at] / least, stretches_[at] / (growth * kStretchScore));
      if (alone <= 1) continue;
      const auto passes = [](double score, double limit, double own_limit) {
        return score > limit * (limit > own_limit ? kExcessAmongErraticFellows : 1);
      };
      const bool is_doubt = !passes(peaks_[at], peak_limit, least) &&
                            !passes(stretches_[at], stretch_limit, growth * kStretchScore);
      const std::size_t token = FirstToken(at, peak_limit, stretch_limit);
      const double expected = usual_[at] * std::hypot(site.inherited[token], site.rounding);
      (is_doubt ? doubts : jumps)
          .push_back({members_[at], token, SustainedGainOf(site) * expected, excess});
    }
  }

 private:
  struct Stretch {
    std::size_t first = 0;
    double score = 0;
  };

  static double SustainedGainOf(const SiteErrors& site) {
    return site.is_narrow ? kNarrowSustainedGain : kWideSustainedGain;
  }

  static std::vector<float> GainsOf(const SiteErrors& site, double usual) {
    std::vector<float> gains = site.errors;
    for (std::size_t token = 0; token < gains.size(); ++token)
      gains[token] /= static_cast<float>(usual * std::hypot(site.inherited[token], site.rounding));
    return gains;
  }

  // Finds the consecutive tokens with the largest sum of log(gain / level).
  static Stretch BestStretch(const std::vector<float>& gains, const SequencePair& sequence,
                             double level) {
    Stretch best = {.first = sequence.first};
    Stretch current = best;
    for (std::size_t token = sequence.first; token < sequence.first + sequence.length; ++token) {
      if (current.score <= 0) current = {.first = token};
      if (std::isnan(gains[token])) continue;
      current.score += std::log(std::clamp(gains[token] / level, 1 / kLargestVote, kLargestVote));
      if (current.score > best.score) best = current;
    }
    return best;
  }

  // A single fellow is not enough to widen a limit, since it may have a fault of its own.
  static double SecondOfOthers(std::vector<double> values, std::size_t own) {
    values[own] = 0;
    std::ranges::sort(values, std::greater());
    return values.size() > 1 ? values[1] : 0;
  }

  // Once a site is known to be at fault, less evidence tells where each sequence begins to show it.
  [[nodiscard]] std::size_t FirstToken(std::size_t at, double peak_limit,
                                       double stretch_limit) const {
    const SiteErrors& site = sites_[members_[at]];
    const std::vector<float> gains = GainsOf(site, usual_[at]);
    std::optional<std::size_t> first;
    const auto offer = [&](std::size_t token) {
      if (!first || alignment_.tokens[token].good.place < alignment_.tokens[*first].good.place)
        first = token;
    };
    for (std::size_t token = 0; token < gains.size(); ++token) {
      if (gains[token] > peak_limit) offer(token);
    }
    const double level = SustainedGainOf(site);
    for (const SequencePair& sequence : alignment_.sequences) {
      const Stretch firm = BestStretch(gains, sequence, level);
      const bool has_peak =
          std::ranges::any_of(std::span(gains).subspan(sequence.first, sequence.length),
                              [&](float gain) { return gain > peak_limit; });
      if (!has_peak && firm.score <= stretch_limit / kFellowsFactor) continue;
      // A faint fault begins where the gains rise above noise, and a strong one where they are
      // large.
      const double typical =
          MedianOf({gains.begin() + static_cast<std::ptrdiff_t>(firm.first),
                    gains.begin() + static_cast<std::ptrdiff_t>(sequence.first + sequence.length)});
      offer(BestStretch(gains, sequence,
                        site.is_narrow && typical <= level * level ? kOnsetGain : level)
                .first);
    }
    return first.value_or(0);
  }

  const TokenAlignment& alignment_;
  const std::vector<SiteErrors>& sites_;
  std::span<const std::size_t> members_;
  // These have a value for each member. The usual gain is that of the member's fellows.
  std::vector<double> usual_;
  std::vector<double> peaks_;
  std::vector<double> stretches_;
};

void AddExactJumps(const TokenAlignment& alignment, TokenJudgement& result) {
  for (std::size_t at = 0; at < result.sites.size(); ++at) {
    const SiteErrors& site = result.sites[at];
    // A fused module's sketch is summed in another order than its parts'.
    const double allowed =
        site.pair->good.size() + site.pair->bad.size() > 2 ? kFloat32Rounding : 0;
    std::optional<std::size_t> first;
    for (std::size_t token = 0; token < site.errors.size(); ++token) {
      if (site.errors[token] > allowed &&
          (!first || alignment.tokens[token].good.place < alignment.tokens[*first].good.place)) {
        first = token;
      }
    }
    if (first) return result.jumps.push_back({at, *first, allowed, INFINITY});
  }
}

void AddGapsInErrors(const TokenRun& good, const SitePairs& sites, const TokenAlignment& alignment,
                     TokenJudgement& result) {
  std::size_t unmeasured = 0;
  std::size_t non_finite = 0;
  for (std::size_t token = 0; token < alignment.tokens.size(); ++token) {
    // The logits may hold -inf on purpose, so a token is judged by its last module before them.
    bool is_measured = false;
    int non_finite_sites = 0;
    for (const SiteErrors& site : result.sites) {
      const bool is_module = !good.sites[site.site].module.empty();
      if (!std::isnan(site.errors[token])) {
        is_measured |= is_module;
      } else if (is_module && !IsRotary(good.sites[site.site])) {
        non_finite_sites += sites.Measure(*site.pair, alignment.cells[token]) ? 1 : 0;
      }
    }
    unmeasured += is_measured ? 0 : 1;
    non_finite += non_finite_sites > 1 ? 1 : 0;
  }
  if (non_finite > 0) {
    result.gaps.push_back(absl::StrCat("Both runs have a NaN or an infinity at ",
                                       Counted(non_finite, "token"),
                                       ". Record the level mix, and run `tensortap nan`."));
  } else if (unmeasured > 0) {
    result.gaps.push_back(absl::StrCat("No module could be compared for ",
                                       Counted(unmeasured, "token"),
                                       ". Run the models without a compiler, and give --map if "
                                       "their modules have different names."));
  }
}

double LargestNoiseAt(const SiteErrors& site) {
  return std::min(kLargestTokenNoise, kLargestNoisePerRounding * site.rounding);
}

void CheckLastResults(TokenJudgement& result) {
  if (result.sites.empty() || !result.jumps.empty()) return;
  const double error = MedianOf(result.sites.back().errors);
  if (error <= LargestNoiseAt(result.sites.back())) return;
  result.gaps.push_back(absl::StrFormat(
      "The last results differ by %.2g of their norm, which is too much to call rounding, although "
      "no single module stands out. Compare the runs in float32.",
      error));
}

// Rounding that makes jumps of its own, or that leaves rows unrelated, would also hide a fault.
void CheckHiddenJumps(const TokenRun& good, const TokenAlignment& alignment,
                      std::vector<TokenJump> doubts, TokenJudgement& result) {
  if (!result.jumps.empty() || !result.gaps.empty()) return;
  std::optional<std::pair<std::size_t, std::size_t>> worst;  // This is a site and a token.
  float largest = 0;
  for (std::size_t at = 0; at < result.sites.size(); ++at) {
    const std::vector<float>& errors = result.sites[at].errors;
    const bool is_doubted = std::ranges::find(doubts, at, &TokenJump::site) != doubts.end();
    for (std::size_t token = 0; token < errors.size(); ++token) {
      if (errors[token] > largest && (is_doubted || errors[token] > kLargestRowNoise)) {
        largest = errors[token];
        worst = {at, token};
      }
    }
  }
  if (!worst) return;
  const SiteErrors& site = result.sites[worst->first];
  const TokenPair& token = alignment.tokens[worst->second];
  result.gaps.push_back(absl::StrFormat(
      "At %s, token %d of sequence %d differs by %.2g of its norm. This model's own rounding is "
      "too large or too uneven to tell whether that is a fault. %s",
      good.sites[site.site].path, token.good.place, alignment.sequences[token.sequence].good_number,
      largest,
      site.is_narrow
          ? "Compare the runs in float32."
          : "Compare with a healthy run that makes the same passes, such as another generation."));
}

}  // namespace

bool CountsPadding(const TokenPair& token) {
  const auto is_natural = [](const Token& each) {
    return each.position == each.place || each.position == each.column;
  };
  return token.good.position != token.bad.position && is_natural(token.good) &&
         is_natural(token.bad);
}

double MedianOf(std::vector<float> values) {
  std::erase_if(values, [](float value) { return std::isnan(value); });
  if (values.empty()) return NAN;
  const auto middle = values.begin() + (std::ssize(values) / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

TokenJudgement JudgeTokens(const TokenRun& good, const TokenRun& bad, const SitePairs& sites,
                           const TokenAlignment& alignment, const TokenRules& rules) {
  TokenJudgement result;
  ErrorFollower(good, bad, sites, alignment, rules).Follow(result);
  AddGapsInErrors(good, sites, alignment, result);
  std::map<std::string, std::vector<std::size_t>> families;
  for (std::size_t at = 0; at < result.sites.size(); ++at)
    families[FamilyOf(good.sites[result.sites[at].site])].push_back(at);
  std::vector<TokenJump> doubts;
  if (rules.strictness.is_exact) {
    AddExactJumps(alignment, result);
  } else if (result.sites.size() > 1) {  // A model's result alone has all its modules' noise.
    for (const auto& [family, members] : families)
      FamilyJudge(alignment, result.sites, members).AddJumps(result.jumps, doubts);
  }
  std::ranges::sort(result.jumps, {}, &TokenJump::site);
  // Any jump may then be the noise of many modules, and the hidden work is a gap in any case.
  if (rules.hides_modules && !rules.strictness.is_exact) {
    std::erase_if(result.jumps, [&](const TokenJump& jump) {
      const SiteErrors& site = result.sites[jump.site];
      return site.errors[jump.token] <= LargestNoiseAt(site);
    });
  }
  CheckLastResults(result);
  CheckHiddenJumps(good, alignment, std::move(doubts), result);
  return result;
}

}  // namespace tensortap::analysis
