#include "tools/analysis/explain/recomputation.h"

#include <algorithm>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "tools/analysis/explain/drafts.h"
#include "tools/analysis/judge/distance.h"

namespace tensortap::analysis {
namespace {

// Returns a hash of the call's operator and inputs. A function that is recomputed runs outside the
// module that first called it, so the module can't be a part of the key.
std::uint64_t KeyOf(const Dump& dump, Id call) {
  std::uint64_t key = absl::HashOf(dump.calls[call].stem);
  for (const Id slot : dump.SlotsOf(call)) {
    if (!dump.IsOutputAt(slot)) key = absl::HashOf(key, dump.slots[slot].value);
  }
  return key;
}

// Returns the first pair of results that differ, with the first run's as the good one.
std::optional<SlotPair> FindDifferingResult(const Dump& dump, Id first, Id again, double allowed) {
  if (dump.calls[first].slot_count != dump.calls[again].slot_count) return std::nullopt;
  for (const Id slot : dump.SlotsOf(again)) {
    const Id original = slot - dump.calls[again].first_slot + dump.calls[first].first_slot;
    if (dump.IsOutputAt(slot) && dump.IsTensorAt(slot) && !dump.slots[slot].is_unwritten &&
        DistanceBetween(dump, original, dump, slot, /*ignores_dtypes=*/false).error() > allowed)
      return SlotPair{original, slot};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Finding> FindFaultyRecomputation(const Alignment& alignment, double allowed,
                                               Id faulty_gradient) {
  const Dump& dump = alignment.bad.dump;
  absl::flat_hash_map<std::uint64_t, std::vector<Id>> first_runs;
  for (const auto [call, is_end] : dump.events) {
    if (is_end || dump.calls[call].phase != Phase::kForward) continue;
    std::vector<Id>& alike = first_runs[KeyOf(dump, call)];
    if (dump.calls[call].mode != Mode::kRecomputation) {
      alike.push_back(call);
      continue;
    }
    if (dump.calls[call].encloses_calls() && alignment.bad.shares_apis) continue;
    const Operator& op = alignment.bad.flow.OperatorAt(call);
    const auto differs = [&, call = call](Id first) {
      return (op.is_random && dump.calls[first].twin == faulty_gradient &&
              faulty_gradient != kNone) ||
             FindDifferingResult(dump, first, call, allowed).has_value();
    };
    if (alike.empty() || !std::ranges::all_of(alike, differs)) continue;
    Finding finding = FindingAt(
        alignment, call, Cause::kRecomputation,
        absl::StrCat("Activation checkpointing recomputed this ", op.is_random ? op.name : "call",
                     ", and the result differs from that of its first run, ",
                     dump.NameOf(alike.back()), ". So the gradients don't belong to the loss."));
    if (finding.place.module.empty()) finding.place.module = Place::Of(dump, alike.back()).module;
    if (op.is_random) finding.hint = "Have the checkpoint restore the random state.";
    return finding;
  }
  return std::nullopt;
}

}  // namespace tensortap::analysis
