// Turns what the judge confirmed in one rank's step into findings in the user's terms.
#pragma once

#include <string>
#include <vector>

#include "tools/analysis/explain/finding.h"
#include "tools/analysis/explain/parameter_findings.h"
#include "tools/analysis/judge/judge.h"

namespace tensortap::analysis {

struct Explanation {
  std::vector<Finding> findings;      // They are in no order, and several may have one cause.
  std::vector<std::string> rewrites;  // Names the first few calls whose differences vanished.
};

Explanation ExplainStep(const Alignment& alignment, const Judgement& judgement,
                        const JudgeOptions& options, const PreviousStep& previous);

}  // namespace tensortap::analysis
