// Counts what was compared in one pair of dumps, and says what could not be.
#pragma once

#include "tools/analysis/compare/comparison.h"

namespace tensortap::analysis {

PairSummary Summarise(const Alignment& alignment, const Judgement& judgement);

// Adds the gaps and the notes that hold whatever the verdict is.
void NoteLimits(const Alignment& alignment, Task::Part part, const PairSummary& summary,
                Comparison& comparison);

// Holds the reasons to withhold agreement if a step has no finding.
struct StepDoubts {
  std::vector<std::string> gaps;
  std::string about_unseen_calls;  // This lacks its remedy, and may be empty.
};

// Collects the doubts about the steps of one comparison. Each lesser kind gets only one note.
class Doubts {
 public:
  StepDoubts Note(const Alignment& alignment, const Judgement& judgement,
                  const PairSummary& summary, std::vector<std::string>& notes);

 private:
  bool has_near_tie_ = false;
  bool has_borderline_call_ = false;
  bool has_wide_limit_ = false;
  bool has_noisy_module_ = false;
};

// These word the gap for a result that is near its limit, and whose calls were not compared.
std::string DoubtAboutUnseenCalls(const Place& place, double error, double allowed);
std::string RemedyForUnseenCalls(bool has_baseline);

}  // namespace tensortap::analysis
