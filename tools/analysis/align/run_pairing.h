// Pairs the dumps of two runs by step and rank.
#pragma once

#include <string>
#include <vector>

#include "tools/analysis/dumps/run.h"

namespace tensortap::analysis {

// If a side has several sources, they are shards that are merged before the comparison.
struct DumpPair {
  std::vector<Source> good;
  std::vector<Source> bad;
};

struct StepPair {
  std::vector<DumpPair> ranks = {};
  std::vector<std::string> gaps = {};  // Each is a sentence about a folder that has no partner.
  DumpPair whole = {};                 // This has all the ranks of both runs.
};

// Returns the pairs in the order of the steps. Steps and ranks pair by number, unless the user
// chose them by their paths.
std::vector<StepPair> PairRuns(const Run& good, const Run& bad);

}  // namespace tensortap::analysis
