// Carries what the judge has learnt from one stage of an RL job to the next. Each stage is a dump
// of its own, but they share their weights. docs/internals/judge.md gives the rules.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "tools/analysis/compare/comparison.h"
#include "tools/analysis/dumps/stages.h"
#include "tools/analysis/explain/parameter_findings.h"

namespace tensortap::analysis {

// Names one of a step's tasks. The number is the rank.
using TaskKey = std::pair<Task::Part, std::int64_t>;

// Holds what one task's comparison leaves for the same task of the next step.
struct TaskMemory {
  History history;
  PreviousStep previous;
};

// Returns the indices of the stages in the order in which to compare them. Those that update
// weights come first, since only they can tell whether rounding explains a weight's drift.
std::vector<std::size_t> OrderOfJudging(const std::vector<Stage>& stages, const std::string& root);

class StageMemory {
 public:
  // Call the first before each stage, with its dump path, and the second after each of its steps.
  void BeginStage(const std::string& path);
  void EndStep(bool has_diverged);

  // Prepares `memory` for judging these dumps. Returns a doubt that rules out agreement, or an
  // empty string.
  std::string Recall(const TaskKey& task, const Alignment& alignment, const Strictness& strictness,
                     TaskMemory& memory);
  // Takes in the judgement that followed Recall.
  void Learn(const TaskKey& task, const Alignment& alignment, const Judgement& judgement,
             const Strictness& strictness, const TaskMemory& memory);

 private:
  struct EarlierStage {
    std::int64_t steps_done = 0;
    TaskMemory memory;
  };
  // Maps the fingerprint of a pair of weights to their relative distance.
  using Distances = absl::flat_hash_map<std::uint64_t, double>;

  std::string RecallWeights(const Alignment& alignment, const Strictness& strictness,
                            History& history) const;

  std::string name_;                           // The stage's name, without that of its step.
  std::optional<std::int64_t> earlier_steps_;  // This is set for a stage in a folder step_<N>.
  // These describe the stages that updated weights.
  std::map<std::pair<std::string, TaskKey>, EarlierStage> earlier_;
  absl::flat_hash_set<std::uint64_t> good_weights_;
  Distances accepted_;
  Distances updated_;  // These are accepted if the present step doesn't diverge.
  double forward_noise_ = 0;
};

}  // namespace tensortap::analysis
