#include "tools/analysis/judge/error_trace.h"

#include <algorithm>
#include <cmath>

namespace tensortap::analysis {

Share ErrorTrace::Largest() const {
  return count_ == 0 ? Share{kNone, 0} : std::ranges::max(shares(), {}, &Share::error);
}

void ErrorTrace::Add(Share share) {
  const std::span<Share> held(shares_.data(), count_);
  if (const auto same = std::ranges::find(held, share.suspicion, &Share::suspicion);
      same != held.end()) {
    same->error = std::max(same->error, share.error);
  } else if (count_ < shares_.size()) {
    shares_.at(count_++) = share;
  } else {
    std::ranges::sort(held, {}, &Share::suspicion);
    if (share.suspicion < held.front().suspicion) std::swap(share, held.front());
    const auto smallest = std::ranges::min_element(held.subspan(1), {}, &Share::error);
    if (smallest->error <= share.error) *smallest = share;
  }
}

void ErrorTrace::Inherit(const ErrorTrace& operand, double gain, bool is_addend) {
  const auto combine = [&](float& sum, float part) {
    if (part == 0) return;
    const double scaled = gain * part;
    const double both = is_addend ? std::hypot(sum, scaled) : std::max<double>(sum, scaled);
    sum = Capped(both);
  };
  combine(error, operand.error);
  combine(noise, operand.noise);
  is_flipped |= operand.is_flipped;
  is_untraced |= operand.is_untraced;
  is_narrowed |= operand.is_narrowed;
  is_opaque |= operand.is_opaque;
  const auto dilution = static_cast<float>(std::min(gain, 1.0));
  for (const Share share : operand.shares()) {
    if (dilution > 0) Add({share.suspicion, share.error * dilution});
  }
}

}  // namespace tensortap::analysis
