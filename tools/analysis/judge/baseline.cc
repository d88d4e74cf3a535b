#include "tools/analysis/judge/baseline.h"

#include <algorithm>

#include "tools/analysis/align/alignment.h"
#include "tools/analysis/judge/distance.h"

namespace tensortap::analysis {

Baseline::Baseline(const Dump& good, const Dump& second) : errors_(good.slots.size()) {
  const Mapping mapping;
  const Alignment alignment(good, second, mapping);
  std::vector<SlotPair> pairs;
  std::vector<float> differing;
  for (Id call = 0; call < second.record_count; ++call) {
    if (!alignment.IsPaired(call)) continue;
    alignment.PairSlots(call, pairs);
    for (const auto [first, other] : pairs) {
      if (first == kNone || other == kNone || !good.IsTensorAt(first) || !second.IsTensorAt(other))
        continue;
      errors_[first] =
          static_cast<float>(DistanceBetween(good, first, second, other, true).error());
      if (errors_[first] > 0) differing.push_back(errors_[first]);
    }
  }
  if (differing.empty()) return;
  const auto middle = differing.begin() + std::ssize(differing) / 2;
  std::ranges::nth_element(differing, middle);
  median_ = *middle;
}

}  // namespace tensortap::analysis
