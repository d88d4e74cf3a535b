#include "tools/analysis/tokens/site_pairs.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <string_view>
#include <tuple>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/strip.h"
#include "tools/analysis/constants/constants.h"

namespace tensortap::analysis {
namespace {

constexpr std::size_t kMaxFusedParts = 3;
constexpr std::size_t kSampledSites = 16;
constexpr std::size_t kSampledTokens = 64;

std::size_t CountSharedPaths(const TokenRun& run, std::string_view prefix, const TokenRun& other) {
  absl::flat_hash_set<std::string_view> paths;
  for (const TokenSite& site : other.sites) paths.insert(site.path);
  return std::ranges::count_if(run.sites, [&](const TokenSite& site) {
    return paths.contains(absl::StripPrefix(site.path, prefix));
  });
}

// PEFT, for example, puts "base_model.model." before each path.
void RemoveOuterPath(TokenRun& run, const TokenRun& other) {
  if (run.order.empty()) return;
  const std::string path = run.sites[run.order[run.order.size() / 2]].path;
  std::string_view best;
  std::size_t most = 2 * CountSharedPaths(run, "", other);
  for (std::size_t dot = path.find('.'); dot != std::string::npos; dot = path.find('.', dot + 1)) {
    const std::string_view prefix = std::string_view(path).substr(0, dot + 1);
    if (const std::size_t count = CountSharedPaths(run, prefix, other); count > most) {
      best = prefix;
      most = count;
    }
  }
  for (TokenSite& site : run.sites) site.path = std::string(absl::StripPrefix(site.path, best));
}

std::optional<RowSketch> JoinedRow(const TokenRun& run, std::span<const Id> sites,
                                   const TokenCell& cell) {
  const RowSketch* const first = run.RowAt(sites[0], cell);
  if (first == nullptr) return std::nullopt;
  RowSketch whole = *first;
  std::int64_t offset = run.sites[sites[0]].width;
  for (const Id site : sites.subspan(1)) {
    const RowSketch* const row = run.RowAt(site, cell);
    if (row == nullptr) return std::nullopt;
    const RowSketch part = Shifted(*row, offset);
    for (int bucket = 0; bucket < kRowBuckets; ++bucket) {
      whole.real[bucket] += part.real[bucket];
      whole.imaginary[bucket] += part.imaginary[bucket];
    }
    whole.sum += part.sum;
    whole.sum_of_squares += part.sum_of_squares;
    offset += run.sites[site].width;
  }
  return whole;
}

std::string_view ParentPathOf(std::string_view path) {
  const std::size_t dot = path.rfind('.');
  return path.substr(0, dot == std::string_view::npos ? 0 : dot);
}

// Lists the outputs that have no partner, by the path of their module's parent.
std::map<std::string_view, std::vector<Id>> LoneOutputsOf(const TokenRun& run, bool is_good,
                                                          std::span<const SitePair> pairs) {
  absl::flat_hash_set<Id> paired;
  for (const SitePair& pair : pairs) {
    for (const Id site : is_good ? pair.good : pair.bad) paired.insert(site);
  }
  std::map<std::string_view, std::vector<Id>> lone;
  for (const Id id : run.order) {
    const TokenSite& site = run.sites[id];
    if (!paired.contains(id) && !site.is_input && !site.is_irregular && !site.module.empty())
      lone[ParentPathOf(site.path)].push_back(id);
  }
  return lone;
}

// Calls `visit` with each ordered choice of `parts` whose widths add up to `width`.
void ForEachJoining(const TokenRun& run, std::span<const Id> parts, std::int64_t width,
                    std::vector<Id>& chosen, absl::FunctionRef<void()> visit) {
  if (width == 0 && chosen.size() > 1) return visit();
  for (const Id part : parts) {
    if (chosen.size() == kMaxFusedParts || run.sites[part].width > width ||
        std::ranges::count(chosen, part) != 0) {
      continue;
    }
    chosen.push_back(part);
    ForEachJoining(run, parts, width - run.sites[part].width, chosen, visit);
    chosen.pop_back();
  }
}

}  // namespace

double RowDistance::relative(double smallest_norm) const {
  if (!std::isfinite(good_norm) || !std::isfinite(bad_norm))
    return std::isfinite(good_norm) || std::isfinite(bad_norm) ? INFINITY : NAN;
  if (distance == 0) return 0;
  const double norm = std::max(good_norm > 0 ? good_norm : bad_norm, smallest_norm);
  return norm > 0 ? distance / norm : 0;
}

RowSketch Shifted(const RowSketch& part, std::int64_t offset) {
  const double real = kRowPhases.real[offset % kRowPeriod];
  const double imaginary = kRowPhases.imaginary[offset % kRowPeriod];
  RowSketch moved = part;
  for (int from = 0; from < kRowBuckets; ++from) {
    const std::int64_t to = (from + offset) % kRowBuckets;
    moved.real[to] =
        static_cast<float>((part.real[from] * real) - (part.imaginary[from] * imaginary));
    moved.imaginary[to] =
        static_cast<float>((part.real[from] * imaginary) + (part.imaginary[from] * real));
  }
  return moved;
}

SitePairs::SitePairs(TokenRun& good, TokenRun& bad) : good_(good), bad_(bad) {
  RemoveOuterPath(bad, good);
  RemoveOuterPath(good, bad);
  const auto key_of = [](const TokenSite& site) {
    return std::tuple(std::string_view(site.path), site.is_input, site.call, site.width);
  };
  // A wrapper has the path of the module inside it, and its output comes last.
  absl::flat_hash_map<decltype(key_of({})), Id> bad_sites;
  for (const Id id : bad.order) {
    if (!bad.sites[id].is_irregular) bad_sites[key_of(bad.sites[id])] = id;
  }
  for (const Id id : good.order) {
    const auto partner = bad_sites.find(key_of(good.sites[id]));
    if (partner != bad_sites.end() && !good.sites[id].is_irregular)
      pairs_.push_back({.good = {id}, .bad = {partner->second}});
  }
}

void SitePairs::SettleSquarePasses(std::span<const CellPair> tokens) {
  SettleSquarePassesOf(/*is_good=*/false, tokens);
  SettleSquarePassesOf(/*is_good=*/true, tokens);
}

void SitePairs::SettleSquarePassesOf(bool is_good, std::span<const CellPair> tokens) {
  TokenRun& run = is_good ? good_ : bad_;
  std::map<Id, std::vector<CellPair>> by_pass;
  for (const CellPair& token : tokens) {
    const TokenCell& cell = is_good ? token.good : token.bad;
    const TokenPass& pass = run.passes[cell.pass];
    if (pass.batch == pass.tokens && cell.row != cell.column) by_pass[cell.pass].push_back(token);
  }
  for (const auto& [index, cells] : by_pass) {
    TokenPass& pass = run.passes[index];
    for (const SitePair& pair : pairs_) {
      const Id site = is_good ? pair.good[0] : pair.bad[0];
      if (site >= pass.rows.size() || pass.rows[site].values.size() != pass.ids.size()) continue;
      const double before = Misfit(pair, cells);
      pass.rows[site].is_transposed = true;
      pass.rows[site].is_transposed = Misfit(pair, cells) < before / 2;
    }
  }
}

void SitePairs::PairFusedModules(std::span<const CellPair> tokens) {
  PairFusedModulesOf(/*is_good=*/false, tokens);
  PairFusedModulesOf(/*is_good=*/true, tokens);
}

void SitePairs::PairFusedModulesOf(bool is_good, std::span<const CellPair> tokens) {
  constexpr std::size_t kMaxSiblings = 8;  // The choices grow with the cube of this.
  const TokenRun& whole_run = is_good ? good_ : bad_;
  const TokenRun& parts_run = is_good ? bad_ : good_;
  auto all_parts = LoneOutputsOf(parts_run, !is_good, pairs_);
  for (const auto& [parent, wholes] : LoneOutputsOf(whole_run, is_good, pairs_)) {
    std::vector<Id>& parts = all_parts[parent];
    if (parts.size() > kMaxSiblings) continue;
    for (const Id whole : wholes) {
      std::optional<SitePair> best;
      double least = kUnrelatedRows;
      std::vector<Id> chosen;
      ForEachJoining(parts_run, parts, whole_run.sites[whole].width, chosen, [&] {
        const SitePair pair = is_good ? SitePair{{whole}, chosen} : SitePair{chosen, {whole}};
        const double misfit = Misfit(pair, tokens);
        if (!(misfit < least)) return;
        least = misfit;
        best = pair;
      });
      if (!best) continue;
      for (const Id part : is_good ? best->bad : best->good) std::erase(parts, part);
      pairs_.push_back(*best);
    }
  }
}

std::optional<RowDistance> SitePairs::Measure(const SitePair& pair, const CellPair& token) const {
  const std::optional<RowSketch> good = JoinedRow(good_, pair.good, token.good);
  const std::optional<RowSketch> bad = JoinedRow(bad_, pair.bad, token.bad);
  if (!good || !bad) return std::nullopt;
  const auto squared = [](double a, double b) { return (a - b) * (a - b); };
  double buckets = 0;
  for (int bucket = 0; bucket < kRowBuckets; ++bucket) {
    buckets += squared(good->real[bucket], bad->real[bucket]) +
               squared(good->imaginary[bucket], bad->imaginary[bucket]);
  }
  double width = 0;
  for (const Id site : pair.good) width += static_cast<double>(good_.sites[site].width);
  RowDistance result = {.good_norm = std::sqrt(double{good->sum_of_squares}),
                        .bad_norm = std::sqrt(double{bad->sum_of_squares})};
  // The buckets estimate the distance, and the sums and the norms each give a lower bound.
  result.distance = std::sqrt(std::max(
      {buckets, squared(good->sum, bad->sum) / width, squared(result.good_norm, result.bad_norm)}));
  return result;
}

double SitePairs::Unlikeness(const CellPair& token) const {
  const std::size_t stride = (pairs_.size() / kSampledSites) + 1;
  double sum = 0;
  int count = 0;
  for (std::size_t index = 0; index < pairs_.size(); index += stride) {
    if (const std::optional<RowDistance> row = Measure(pairs_[pairs_.size() - 1 - index], token)) {
      sum += std::fmin(row->relative(), 1);
      ++count;
    }
  }
  return count == 0 ? 1 : sum / count;
}

double SitePairs::Misfit(const SitePair& pair, std::span<const CellPair> tokens) const {
  double sum = 0;
  int count = 0;
  for (std::size_t index = 0; index < tokens.size();
       index += (tokens.size() / kSampledTokens) + 1) {
    if (const std::optional<RowDistance> row = Measure(pair, tokens[index])) {
      sum += std::fmin(row->relative(), 2);
      ++count;
    }
  }
  return count == 0 ? NAN : sum / count;
}

}  // namespace tensortap::analysis
