#include "tools/analysis/judge/noise_levels.h"

#include <algorithm>

#include "absl/hash/hash.h"
#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/constants/constants.h"
#include "tools/analysis/flow/place.h"

namespace tensortap::analysis {

std::uint64_t NoiseLevels::OperatorKey(Id call, Id slot) const {
  const Dump& dump = flow_.dump();
  return absl::HashOf(flow_.OperatorAt(call).name, dump.calls[call].phase, dump.slots[slot].path);
}

std::uint64_t NoiseLevels::LineKey(Id call, Id slot) const {
  return absl::HashOf(OperatorKey(call, slot), StackOf(flow_.dump(), call));
}

void NoiseLevels::Note(Id call, Id slot, double noise, double cancellation) {
  const Dump& dump = flow_.dump();
  const Form& form = dump.FormAt(slot);
  if (EpsilonOf(form.element) == 0 || form.elements < kFewElements || flow_.IsInOptimizer(call))
    return;
  // A stored gradient that is nothing but noise says nothing about the next parameter's.
  if (EntryKindOf(dump, call) == EntryKind::kParameter) return;
  latest_[LineKey(call, slot)] = latest_[OperatorKey(call, slot)] = static_cast<float>(noise);
  // A parameter's gradient feeds no later call, and may be nothing but noise.
  if (dump.calls[call].phase == Phase::kParameterGradients) return;
  recent_ = std::max(kNoiseDecay * recent_, noise / cancellation);
  double& peak = peaks_.at(dump.calls[call].is_gradient() ? 1 : 0);
  peak = std::max(peak, recent_);
}

double NoiseLevels::OfFellows(Id call, Id slot) const {
  for (const std::uint64_t key : {LineKey(call, slot), OperatorKey(call, slot)}) {
    if (const auto found = latest_.find(key); found != latest_.end()) return found->second;
  }
  return recent_;
}

}  // namespace tensortap::analysis
