// Finds and pairs the stages of runs. An RL framework gives each stage a dump path of its own: verl
// writes <root>/step_3/actor_update/step0, and MindSpeed-RL writes <root>/actor_update/step3.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/analysis/dumps/run.h"

namespace tensortap::analysis {

struct Stage {
  // Returns the stage's dumps. The selection's step is for `step` if that is set.
  [[nodiscard]] absl::StatusOr<Run> FindIn(const std::string& root, Selection selection) const;
  [[nodiscard]] bool MayHold(const Selection& selection) const {
    return !step || selection.step.value_or(*step) == *step;
  }

  // The path from the root, such as "step_3/actor_update". It is empty for the root itself.
  std::string name;
  // This is N if the stage is in a folder step_<N> below the root.
  std::optional<std::int64_t> step = {};
};

// Returns the stages in the order of their steps, and then of their recording. The result is empty
// if `root` is itself a dump.
std::vector<Stage> FindStages(const std::string& root);

// Returns the stages that have something selected, each with its dumps. If `root` is itself a dump,
// it is the only stage. InvalidArgument: nothing is selected.
absl::StatusOr<std::vector<std::pair<Stage, Run>>> FindStagesOrRun(const std::string& root,
                                                                   const Selection& selection);

struct StagePlace {
  static StagePlace Of(const std::string& dump_path);

  std::string name;                  // This is the name of the stage's own folder.
  std::optional<std::int64_t> step;  // This is N if the folder above is called step_<N>.
};

// Returns whether the two dump paths are named as verl names one stage of one step.
bool AreOneStageOfVerl(const std::string& good, const std::string& bad);

struct StagePairing {
  // The result is empty unless both paths are folders of stages.
  static StagePairing Of(const std::string& good, const std::string& bad);

  [[nodiscard]] bool empty() const { return both.empty() && only_good.empty() && only_bad.empty(); }
  // Returns a sentence for each stage that only one run has.
  [[nodiscard]] std::vector<std::string> DescribeUnpaired() const;

  std::vector<Stage> both;  // They are in the bad run's order.
  std::vector<Stage> only_good;
  std::vector<Stage> only_bad;
};

}  // namespace tensortap::analysis
