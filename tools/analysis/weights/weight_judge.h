// Judges two sets of weights whose keys are aligned and whose digests are known.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "tools/analysis/weights/digest_reader.h"
#include "tools/analysis/weights/weight_finding.h"
#include "tools/analysis/weights/weight_set.h"

namespace tensortap::analysis {

struct WeightJudgement {
  std::map<std::string, WeightFinding> findings;  // The key is that of the weight.
  // The key is a sentence that says why tensors could not be judged, and the value names them.
  std::map<std::string, std::vector<std::string>> unjudged;
  std::vector<std::string> excused;  // These need no partner, such as a mask that the model makes.
  std::size_t compared = 0;
  std::size_t by_sketch = 0;  // This many buffers matched as far as their statistics show.
};

WeightJudgement JudgeWeights(DigestReader& reader, const WeightSet& good, const WeightSet& bad,
                             bool ignores_dtypes);

}  // namespace tensortap::analysis
