// Reads the dumps of one task, and judges them.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "tools/analysis/compare/comparison.h"
#include "tools/analysis/compare/whole_states.h"

namespace tensortap::analysis {

struct TaskDumps {
  static absl::StatusOr<TaskDumps> Read(const Task& task, const ComparisonOptions& options);

  // `alignment` must be that of `good` and `bad`.
  [[nodiscard]] Judgement Judge(const Alignment& alignment, History& history) const {
    return JudgeStep(alignment, judge_options, baseline, history);
  }

  std::unique_ptr<Dump> good;
  std::unique_ptr<Dump> bad;
  Baseline baseline;
  JudgeOptions judge_options;
  Reconciliation reconciliation;  // This is empty unless the task is about the whole state.
};

}  // namespace tensortap::analysis
