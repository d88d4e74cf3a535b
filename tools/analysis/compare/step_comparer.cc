#include "tools/analysis/compare/step_comparer.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tools/analysis/compare/layouts.h"
#include "tools/analysis/dumps/coverage.h"
#include "tools/analysis/explain/explanation.h"

namespace tensortap::analysis {

absl::Status StepComparer::Compare(const StepPair& step) {
  if (step.whole.good.empty()) {
    AddEachOnce(step.gaps, comparison_.gaps);
    return absl::OkStatus();
  }
  // The first ranks show whether the runs can be compared rank by rank.
  const Task first{step.ranks.empty()
                       ? DumpPair{{step.whole.good.front()}, {step.whole.bad.front()}}
                       : step.ranks.front()};
  Layouts layouts;
  {
    const absl::StatusOr<TaskDumps> dumps = TaskDumps::Read(first, options_);
    if (!dumps.ok()) return dumps.status();
    const bool have_one_rank_count =
        step.whole.good.size() == step.whole.bad.size() || step.gaps.empty();
    layouts = Layouts::Of(*dumps->good, *dumps->bad, have_one_rank_count);
    if (!layouts.differ && !step.ranks.empty()) Judge(first, *dumps);
  }
  std::vector<Task> tasks;
  if (layouts.are_incomparable) {
    for (RankFindings& rank : ranks_) rank.findings.clear();
    AddEachOnce({"The runs split their batch among different numbers of ranks, so only their "
                 "parameters can be compared. Record a whole step in both, with the optimizer's."},
                comparison_.gaps);
  } else if (layouts.differ) {
    if (layouts.have_alike_calls) tasks.push_back({step.whole, Task::Part::kModel});
    if (layouts.have_parameters) tasks.push_back({step.whole, Task::Part::kWholeState});
  } else {
    AddEachOnce(step.gaps, comparison_.gaps);
    for (const DumpPair& pair : step.ranks | std::views::drop(1)) tasks.push_back({pair});
  }
  for (const Task& task : tasks) {
    if (absl::Status status = ReadAndJudge(task); !status.ok()) return status;
  }
  Conclude();
  return absl::OkStatus();
}

absl::Status StepComparer::ReadAndJudge(const Task& task) {
  const absl::StatusOr<TaskDumps> dumps = TaskDumps::Read(task, options_);
  if (!dumps.ok()) return dumps.status();
  Judge(task, *dumps);
  return absl::OkStatus();
}

void StepComparer::Judge(const Task& task, const TaskDumps& dumps) {
  const TaskKey key = {task.part, dumps.bad->rank};
  TaskMemory& memory = memories_[key];
  const Alignment alignment(*dumps.good, *dumps.bad, options_.mapping);
  StageMemory* const stages = options_.stages;
  std::string doubt =
      stages == nullptr ? "" : stages->Recall(key, alignment, options_.strictness, memory);
  JudgedTask& judged = tasks_.emplace_back(JudgedTask{task, memory.history, {}});
  const Judgement judgement = dumps.Judge(alignment, memory.history);
  Explanation explanation = ExplainStep(alignment, judgement, dumps.judge_options, memory.previous);
  memory.previous = PreviousStep::Of(alignment);
  if (stages != nullptr) stages->Learn(key, alignment, judgement, options_.strictness, memory);
  std::vector<Finding>& findings = explanation.findings;
  if (const std::optional<Finding>& unequal = dumps.reconciliation.unequal_replicas) {
    // Only the first replica was judged, so its numbers say little about the run.
    std::erase_if(findings, [](const Finding& each) { return each.cause != Cause::kSetting; });
    findings.push_back(*unequal);
  }
  AddEachOnce(dumps.reconciliation.gaps, comparison_.gaps);
  // The model's calls, if they are compared too, come before the optimizer's step.
  if (task.part == Task::Part::kWholeState && tasks_.size() > 1) {
    for (Finding& finding : findings) finding.event += finding.event > 1 ? kNone / 2 : 0;
  }

  PairSummary& summary = comparison_.pairs.emplace_back(Summarise(alignment, judgement));
  summary.rewrites = std::move(explanation.rewrites);
  NoteLimits(alignment, task.part, summary, comparison_);
  judged.doubts = doubts_.Note(alignment, judgement, summary, comparison_.notes);
  if (!doubt.empty()) judged.doubts.gaps.push_back(std::move(doubt));
  if (dumps.baseline.median() > judgement.largest_loss_error) {
    AddEachOnce({"The baseline is itself far from the good run, so it can hide faults. Check that "
                 "it is a good run too."},
                comparison_.notes);
  }
  if (comparison_.findings.empty()) AddSettingDifferences(alignment, comparison_.settings);
  if (comparison_.layers.empty()) comparison_.layers = MeasureLayers(alignment);
  unmatched_.RemoveMatches(*dumps.bad);
  if (options_.on_pair) {
    const auto first = std::ranges::min_element(findings, {}, &Finding::event);
    options_.on_pair(alignment, judgement, first == findings.end() ? nullptr : &*first);
  }
  ranks_.emplace_back(alignment, judgement, std::move(findings));
}

// All such doubts have one remedy, so only the first is given.
void StepComparer::NoteUnseenCalls(const std::string& doubt) {
  if (doubt.empty() || std::exchange(has_noted_unseen_calls_, true)) return;
  comparison_.gaps.push_back(
      absl::StrCat(doubt, " ", RemedyForUnseenCalls(options_.baseline.has_value())));
}

void StepComparer::Conclude() {
  std::vector<JudgedTask> tasks = std::exchange(tasks_, {});
  std::vector<RankedFinding> ranked = RankFindingsOfStep(
      std::exchange(ranks_, {}), [this](const Finding& each) { return options_.SetsAside(each); });
  if (tasks.empty() || !comparison_.findings.empty()) return;
  std::size_t focus = 0;
  for (auto& [finding, rank] : ranked) {
    if (options_.SetsAside(finding)) {
      comparison_.set_aside.push_back(std::move(finding));
    } else if (finding.is_opaque && finding.is_borderline()) {
      const Evidence& evidence = finding.evidence.back();
      NoteUnseenCalls(
          DoubtAboutUnseenCalls(finding.place, evidence.error.value_or(0), evidence.allowed));
    } else {
      if (comparison_.findings.empty()) focus = rank;
      comparison_.findings.push_back(std::move(finding));
    }
  }
  if (comparison_.findings.empty()) {
    for (const JudgedTask& task : tasks) {
      AddEachOnce(task.doubts.gaps, comparison_.gaps);
      NoteUnseenCalls(task.doubts.about_unseen_calls);
    }
  }
  comparison_.focus = std::move(tasks[focus].task);
  comparison_.focus_history = std::move(tasks[focus].history);
}

}  // namespace tensortap::analysis
