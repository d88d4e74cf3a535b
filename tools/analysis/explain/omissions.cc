#include "tools/analysis/explain/omissions.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/explain/drafts.h"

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
  // Compiled code has no records of its modules, and some tools record no parameter gradients at
  // all.
  if (other.has_compiled_code) return kNone;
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

// msprobe leaves out a foreach optimizer's calls without a word, and so does its part of our dumps.
bool ShowsEveryUpdate(const Side& side) {
  return side.dump.is_ours && side.dump.unseen.empty() &&
         (side.shares_extras || EntriesOf(side.dump).empty());
}

// Returns the first module, backward or optimizer call after the last paired call, or kNone. Other
// calls there may only be logging the results.
Id FindUnpairedTail(const Side& run, const Side& peer) {
  Id first = kNone;
  for (const auto [call, is_end] : std::views::reverse(run.dump.events)) {
    const Call& record = run.dump.calls[call];
    if (record.is_state()) continue;
    if (run.partners[call] != kNone) break;
    const bool is_work = record.is_module || record.is_gradient() ||
                         (run.flow.IsInOptimizer(call) && ShowsEveryUpdate(peer));
    if (is_work && run.IsUnpaired(call) && record.phase != Phase::kParameterGradients) first = call;
  }
  return first;
}

// Returns the first entry that shows a backward pass or an optimizer's step that the
// other run lacks, or kNone. It prefers a call that did that work.
Id FindUnpairedEntry(const Side& side) {
  Id entry = kNone;
  for (const auto [call, is_end] : side.dump.events) {
    const EntryKind kind = EntryKindOf(side.dump, call);
    if (entry == kNone && side.partners[call] == kNone &&
        (kind == EntryKind::kLoss || kind == EntryKind::kOptimizer))
      entry = call;
    const bool is_work = side.dump.calls[call].is_gradient() || side.flow.IsInOptimizer(call);
    if (entry != kNone && is_work && side.IsUnpaired(call)) return call;
  }
  return entry;
}

bool HasOptimizerOrLoss(const Dump& dump) {
  for (const Id call : EntriesOf(dump)) {
    const EntryKind kind = EntryKindOf(dump, call);
    if (kind == EntryKind::kLoss || kind == EntryKind::kOptimizer) return true;
  }
  return false;
}

// Returns the first piece of work at the end of the step that only `side` does, or kNone.
Id FindUnpairedWork(const Side& side, const Side& other) {
  if (!other.dump.unseen.empty()) return kNone;
  // The training state shows that work whichever calls did it.
  if (side.shares_extras && (HasOptimizerOrLoss(side.dump) || HasOptimizerOrLoss(other.dump))) {
    const Id call = FindUnpairedEntry(side);
    return FindUnpairedEntry(other) == kNone ? call : kNone;
  }
  if (side.has_compiled_code || other.has_compiled_code || FindUnpairedTail(other, side) != kNone)
    return kNone;
  return FindUnpairedTail(side, other);
}

}  // namespace

std::optional<Finding> FindGradientCut(const Alignment& alignment) {
  const Dump& good = alignment.good.dump;
  const Dump& bad = alignment.bad.dump;
  std::vector<SlotPair> pairs;
  for (const auto [call, is_end] : bad.events) {
    if (bad.calls[call].phase != Phase::kForward ||
        alignment.bad.partners[call] >= good.record_count)
      continue;
    alignment.PairSlots(call, pairs);
    for (const auto [a, b] : pairs) {
      if (a == kNone || b == kNone || bad.IsOutputAt(b) != is_end) continue;
      const std::optional<bool> wanted = good.slots[a].requires_grad;
      if (!wanted || bad.slots[b].requires_grad.value_or(*wanted) == *wanted) continue;
      return FindingAt(alignment, call, Cause::kNoGradient,
                       absl::StrCat("Its ", bad.PathAt(b), " requires a gradient only in the ",
                                    *wanted ? "good" : "bad", " run."));
    }
  }
  return std::nullopt;
}

std::optional<Finding> FindOmission(const Alignment& alignment) {
  if (!alignment.good.dump.gaps.empty() || !alignment.bad.dump.gaps.empty()) return std::nullopt;
  for (const Side* side : {&alignment.good, &alignment.bad}) {
    const Side& other = side == &alignment.bad ? alignment.good : alignment.bad;
    Id call = FindUnpairedGradient(*side, other);
    std::optional<Finding> finding = call == kNone ? std::nullopt : FindGradientCut(alignment);
    if (call == kNone && alignment.is_one_framework()) call = FindUnpairedWork(*side, other);
    if (call == kNone) continue;
    if (!finding) finding = UnpairedCallFinding(alignment, *side, call);
    if (finding->place.name != side->dump.NameOf(call)) finding->reaches = side->dump.NameOf(call);
    finding->event = EventOf(alignment, *side, call);
    return finding;
  }
  return std::nullopt;
}

std::optional<Finding> FindUnpairedUpdate(const Alignment& alignment) {
  if (!ShowsEveryUpdate(alignment.good) || !ShowsEveryUpdate(alignment.bad)) return std::nullopt;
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
