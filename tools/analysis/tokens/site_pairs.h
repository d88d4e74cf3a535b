// Pairs the sites of two runs, and measures how far apart a token's rows are at such a pair.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tools/analysis/tokens/token_run.h"

namespace tensortap::analysis {

// One side has several sites if the other has a fused module. They are in the order of its columns.
struct SitePair {
  std::vector<Id> good;
  std::vector<Id> bad;
};

struct CellPair {
  TokenCell good;
  TokenCell bad;
};

struct RowDistance {
  // This is infinite if only one row has a NaN or an infinity, and NaN if both have.
  [[nodiscard]] double relative(double smallest_norm = 0) const;

  double distance = 0;
  double good_norm = 0;
  double bad_norm = 0;
};

// Returns the sketch of the row that has `part` in the columns from `offset` on, and else zeros.
RowSketch Shifted(const RowSketch& part, std::int64_t offset);

class SitePairs {
 public:
  // Pairs the sites that have the same path and width. If one run has the whole model inside a
  // wrapper, that wrapper's path is first taken off the run's sites. The runs must outlive this.
  SitePairs(TokenRun& good, TokenRun& bad);

  // The shape of a pass with as many sequences as tokens doesn't show the order of those axes. This
  // chooses the order in which each site fits the other run.
  void SettleSquarePasses(std::span<const CellPair> tokens);
  // Pairs each remaining module with up to three siblings whose columns together fit its own.
  void PairFusedModules(std::span<const CellPair> tokens);

  // There is none if either pass lacks the row.
  [[nodiscard]] std::optional<RowDistance> Measure(const SitePair& pair,
                                                   const CellPair& token) const;
  // Returns the mean relative distance at a few sites, which is small only for the same token.
  [[nodiscard]] double Unlikeness(const CellPair& token) const;

  [[nodiscard]] const std::vector<SitePair>& pairs() const { return pairs_; }

 private:
  [[nodiscard]] double Misfit(const SitePair& pair, std::span<const CellPair> tokens) const;
  void SettleSquarePassesOf(bool is_good, std::span<const CellPair> tokens);
  void PairFusedModulesOf(bool is_good, std::span<const CellPair> tokens);

  TokenRun& good_;
  TokenRun& bad_;
  std::vector<SitePair> pairs_;
};

}  // namespace tensortap::analysis
