// Pairs the stages of two runs. A framework such as verl gives each stage of each step a dump path
// of its own, as in <root>/step_3/actor_update.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tensortap {

// Each stage is named by its path from the root, such as "step_3/actor_update".
struct StagePairing {
  // The result is empty unless both paths are folders of stages, which are not dumps themselves.
  static StagePairing Of(const std::string& good, const std::string& bad);

  [[nodiscard]] bool empty() const { return both.empty() && only_good.empty() && only_bad.empty(); }
  // Returns a sentence for each stage that only one run has.
  [[nodiscard]] std::vector<std::string> DescribeUnpaired() const;

  std::vector<std::string> both;  // They are in the order in which the bad run recorded them.
  std::vector<std::string> only_good;
  std::vector<std::string> only_bad;
};

// Returns N for a stage in the folder step_<N>, and otherwise -1.
std::int64_t StepOfStage(const std::string& name);

}  // namespace tensortap
