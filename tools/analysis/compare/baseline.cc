#include "tools/analysis/compare/baseline.h"

#include <algorithm>

#include "tools/analysis/compare/alignment.h"
#include "tools/analysis/compare/distance.h"
#include "tools/analysis/compare/tolerance.h"

namespace tensortap::analysis {

Baseline::Baseline(const Dump& good, const Dump& second) : errors_(good.slots.size()) {
  const Mapping mapping;
  const Alignment alignment(good, second, mapping);
  std::vector<SlotPair> pairs;
  std::vector<float> differing;
  for (Id call = 0; call < second.record_count; ++call) {
    if (alignment.bad.partners[call] == kNone) continue;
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

double Baseline::Tighten(double rounding, Id good_slot) const {
  return median_ == 0 ? rounding
                      : std::min(rounding, kGrowth * std::max(median_, ErrorAt(good_slot)));
}

}  // namespace tensortap::analysis
