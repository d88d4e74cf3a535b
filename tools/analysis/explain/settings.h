// Lists the versions, switches and settings in which two runs differ, whether or not that matters.
#pragma once

#include <string>
#include <vector>

#include "tools/analysis/align/alignment.h"

namespace tensortap::analysis {

struct SettingDifference {
  std::string name;  // A path such as "versions.torch" or "optimizer.groups.0.lr".
  std::string good;
  std::string bad;
};

// Appends those whose names `differences` doesn't have yet.
void AddSettingDifferences(const Alignment& alignment, std::vector<SettingDifference>& differences);

}  // namespace tensortap::analysis
