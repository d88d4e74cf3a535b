// Finds work that one run leaves out, where no later call of the step could show it.

#include <algorithm>

#include "tools/analysis/compare/blame.h"

namespace tensortap::analysis {
namespace {

// Returns the bad run's event at which the call ran, or would have run.
std::uint32_t EventOf(const Alignment& alignment, const Side& side, Id call) {
  if (&side == &alignment.bad) return side.dump.calls[call].begin;
  std::uint32_t event = 0;
  for (const Event& each : side.dump.events) {
    if (each.call == call) break;
    if (const Id partner = side.partners[each.call]; partner < alignment.bad.dump.record_count) {
      const Call& other = alignment.bad.dump.calls[partner];
      event = std::max(event, (each.is_end && other.end != kNone ? other.end : other.begin) + 1);
    }
  }
  return event;
}

bool HasNumbers(const Dump& dump, Id call) {
  return std::ranges::any_of(dump.SlotsOf(call), [&](Id slot) {
    return dump.IsTensorAt(slot) && (dump.ValueAt(slot).max != 0 || dump.ValueAt(slot).min != 0);
  });
}

Id FindUnpairedGradient(const Side& side, const Side& other) {
  // Some tools record no parameter gradients at all, which is not a difference between the runs.
  const auto records = other.dump.calls | std::views::take(other.dump.record_count);
  if (std::ranges::count(records, Phase::kParameterGradients, &Call::phase) == 0) return kNone;
  for (const auto [call, is_end] : side.dump.events) {
    const Call& record = side.dump.calls[call];
    if (record.phase == Phase::kParameterGradients && side.IsUnpaired(call) &&
        record.twin != kNone && side.partners[record.twin] != kNone &&
        HasNumbers(side.dump, call)) {
      return call;
    }
  }
  return kNone;
}

// Returns the first module, backward or optimizer call after the last paired call, or kNone. Other
// calls there may only be logging the results.
Id FindUnpairedTail(const Side& side) {
  Id first = kNone;
  for (const auto [call, is_end] : std::views::reverse(side.dump.events)) {
    if (side.partners[call] != kNone) break;
    const Call& record = side.dump.calls[call];
    const bool is_work = record.is_module || record.is_gradient() || side.flow.IsInOptimizer(call);
    if (is_work && side.IsUnpaired(call) && record.phase != Phase::kParameterGradients)
      first = call;
  }
  return first;
}

}  // namespace

std::optional<Finding> FindOmission(const Alignment& alignment) {
  if (!alignment.good.dump.gaps.empty() || !alignment.bad.dump.gaps.empty()) return std::nullopt;
  for (const Side* side : {&alignment.good, &alignment.bad}) {
    const Side& other = side == &alignment.bad ? alignment.good : alignment.bad;
    Id call = FindUnpairedGradient(*side, other);
    std::optional<Finding> finding = call == kNone ? std::nullopt : FindGradientCut(alignment);
    if (call == kNone && alignment.is_one_framework() && other.dump.unseen.empty() &&
        FindUnpairedTail(other) == kNone)
      call = FindUnpairedTail(*side);
    if (call == kNone) continue;
    if (!finding) finding = UnpairedCallFinding(alignment, *side, call);
    if (finding->place.name != side->dump.NameOf(call)) finding->reaches = side->dump.NameOf(call);
    finding->event = EventOf(alignment, *side, call);
    return finding;
  }
  return std::nullopt;
}

std::optional<Finding> FindUnpairedUpdate(const Alignment& alignment) {
  for (const Side* side : {&alignment.bad, &alignment.good}) {
    for (Id call = 0; call < side->dump.record_count; ++call) {
      if (side->IsUnpaired(call) && side->flow.IsInOptimizer(call) &&
          side->flow.OperatorAt(call).effect != Effect::kMoves) {
        return UnpairedCallFinding(alignment, *side, call);
      }
    }
  }
  return std::nullopt;
}

}  // namespace tensortap::analysis
