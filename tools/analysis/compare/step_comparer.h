// Compares the steps of two runs one after another, and adds what it finds to a Comparison.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "absl/status/status.h"
#include "tools/analysis/compare/comparison.h"
#include "tools/analysis/compare/ranking.h"
#include "tools/analysis/compare/stage_memory.h"
#include "tools/analysis/compare/summary.h"
#include "tools/analysis/compare/task_dumps.h"

namespace tensortap::analysis {

class StepComparer {
 public:
  // The arguments must outlive the StepComparer.
  StepComparer(const ComparisonOptions& options, Comparison& comparison)
      : options_(options), comparison_(comparison), unmatched_(options.mapping) {}

  absl::Status Compare(const StepPair& step);

  [[nodiscard]] const UnmatchedNames& unmatched_names() const { return unmatched_; }

 private:
  struct JudgedTask {
    Task task;
    History history;  // The history before the step.
    StepDoubts doubts;
  };

  absl::Status ReadAndJudge(const Task& task);
  void Judge(const Task& task, const TaskDumps& dumps);
  void Conclude();
  void NoteUnseenCalls(const std::string& doubt);

  const ComparisonOptions& options_;
  Comparison& comparison_;
  UnmatchedNames unmatched_;
  Doubts doubts_;
  bool has_noted_unseen_calls_ = false;
  std::map<TaskKey, TaskMemory> memories_;
  // These two have an element for each task of the current step.
  std::vector<JudgedTask> tasks_;
  std::vector<RankFindings> ranks_;
};

}  // namespace tensortap::analysis
