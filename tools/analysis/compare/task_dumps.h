// Reads the dumps of one task, and judges them.
#pragma once

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "tools/analysis/compare/comparison.h"
#include "tools/analysis/dumps/whole_state.h"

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
  // This is set if the ranks of the bad run should be equal and are not, and those of the good are.
  std::optional<UnequalReplicas> unequal;
};

}  // namespace tensortap::analysis
