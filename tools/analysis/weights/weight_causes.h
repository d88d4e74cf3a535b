// Says what happened to a weight that differs between the two sides.
#pragma once

#include <map>
#include <tuple>

#include "tools/analysis/weights/digest_reader.h"
#include "tools/analysis/weights/weight_finding.h"
#include "tools/analysis/weights/weight_set.h"

namespace tensortap::analysis {

// Finds a weight by its values. The set must outlive the index.
class WeightsByValue {
 public:
  WeightsByValue(DigestReader& reader, const WeightSet& set) : reader_(reader), set_(set) {}

  // Returns a weight of the set whose values `copy` holds, or null. It never returns one whose
  // elements are all equal, since many tensors start as zeros or ones.
  const Weight* SourceOf(const Weight& copy);

 private:
  using ByExtremes = std::multimap<std::pair<double, double>, const Weight*>;

  DigestReader& reader_;
  const WeightSet& set_;
  std::map<ElementType, ByExtremes> by_type_of_copy_;
};

// `bad` must not match `good`. `originals` indexes the set of `good`.
WeightFinding ExplainWeight(DigestReader& reader, WeightsByValue& originals, const Weight& good,
                            const Weight& bad);

WeightFinding DtypeFinding(const Weight& good, const Weight& bad);

}  // namespace tensortap::analysis
