// Says which dumps of two runs stand for each other.
#ifndef TENSORTAP_TOOLS_ANALYSIS_COMPARE_RUN_PAIRING_H_
#define TENSORTAP_TOOLS_ANALYSIS_COMPARE_RUN_PAIRING_H_

#include <cstdint>
#include <string>
#include <vector>

#include "tools/analysis/dumps/run.h"

namespace tensortap::analysis {

// More than one source on a side are shards, to be merged.
struct DumpPair {
  std::vector<Source> good;
  std::vector<Source> bad;
};

struct StepPair {
  std::vector<DumpPair> ranks;
  std::vector<std::string> gaps;  // The folders that have no partner.
};

// By number, unless the user named one of each by its path. In the order of the steps.
std::vector<StepPair> PairRuns(const Run& good, const Run& bad);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_COMPARE_RUN_PAIRING_H_
