#include "tools/analysis/nan/births.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "tools/analysis/nan/masks.h"

namespace tensortap::analysis {
namespace {

using Way = Birth::Way;

// This stands in for a birth when a value's infinities are intended.
constexpr Id kMask = kNone - 1;

// Says where the non-finite elements of one tensor come from.
struct Taint {
  [[nodiscard]] bool is_fault() const { return birth < kMask; }

  void Merge(const Taint& other) {
    birth = std::min(birth, other.birth);
    roots.insert(roots.end(), other.roots.begin(), other.roots.end());
    std::ranges::sort(roots);
    roots.erase(std::ranges::unique(roots).begin(), roots.end());
  }

  Id birth = kNone;  // The earliest birth among them, as an index, or kMask.
  // The slots at which the tensor's memory was written. Modules and views only hand it on.
  absl::InlinedVector<Id, 2> roots = {};
};

// A chip that saturates leaves a wrong finite number, whose effects no later tensor can show.
bool HasSaturated(const Value& value) {
  return value.has_infinity() && value.has(Value::kHasExtremes) && std::isfinite(value.max) &&
         std::isfinite(value.min);
}

class Tracer {
 public:
  Tracer(const Flow& flow, const TrainingState& state)
      : flow_(flow),
        dump_(flow.dump()),
        state_(state),
        has_calls_(dump_.record_count > 0 && !dump_.calls.front().is_state()) {}

  Births Run() && {
    for (const auto [call, is_end] : dump_.events) {
      if (!dump_.calls[call].is_state()) {
        ReceiveInputs(call, is_end);
        if (is_end) End(call);
      } else if (is_end) {
        Observe(call);
      }
    }
    for (Birth& birth : found_.all) {
      birth.may_be_a_metric = birth.reaches == kNone && dump_.FormAt(birth.slot).elements == 1 &&
                              !dump_.ValueAt(birth.slot).has_nan();
    }
    for (const auto& [slot, call] : unused_) {
      if (MayBeFinalResult(call)) MarkAsHarmful(taints_[slot].birth, call);
    }
    return std::move(found_);
  }

 private:
  [[nodiscard]] bool IsRead(Id call, Id slot) const {
    return !dump_.IsOutputAt(slot) && !flow_.IsUnread(call, slot);
  }

  [[nodiscard]] Taint TaintAt(Id slot) const {
    const auto found = taints_.find(slot);
    return found == taints_.end() ? Taint() : found->second;
  }

  [[nodiscard]] bool IsForwardLaunch(Id call) const {
    return dump_.calls[call].family == Family::kInductor && !dump_.calls[call].is_gradient();
  }

  // A tensor that no record uses may be what the program computes. That is not so for a buffer of
  // a compiled forward pass, nor for a gradient if the dump shows which ones the optimizer
  // received.
  [[nodiscard]] bool MayBeFinalResult(Id call) const {
    const Call& record = dump_.calls[call];
    if (IsForwardLaunch(call) || record.is_state()) return false;
    const Id step = state_.StepAfter(record.end);
    if (!record.is_gradient() || state_.parameters().empty() || step == kNone) return true;
    // Only the last micro-batch's gradient has an edge to the sum that the optimizer received.
    return spoilt_steps_.contains(step);
  }

  // Returns whether a loss scaler skipped an update with the gradients of this moment. A scale of 1
  // or less can't be what made them overflow.
  [[nodiscard]] bool IsBeforeSkippedStep(std::uint32_t time) const {
    const std::vector<OptimizerStep>& steps = state_.steps();
    const Id next = state_.StepAfter(time);
    if (next == kNone) return false;
    const auto time_of = [&](Id entry) { return dump_.calls[entry].begin; };
    const auto loss = std::ranges::upper_bound(state_.losses(), steps[next].end, {}, time_of);
    // Several optimizers may share one backward pass.
    const std::uint32_t next_pass = loss == state_.losses().end() ? kNone : time_of(*loss);
    for (Id step = next; step < steps.size() && steps[step].begin < next_pass; ++step) {
      if (steps[step].is_skipped && steps[step].loss_scale.value_or(0) > 1) return true;
    }
    return false;
  }

  Taint AddBirth(Birth birth) {
    const Call& call = dump_.calls[birth.call];
    const EntryKind entry = EntryKindOf(dump_, birth.call);
    birth.is_in_backward =
        call.is_state() ? entry == EntryKind::kClipping || dump_.PathAt(birth.slot) == "gradient"
                        : call.is_gradient() || is_after_loss_;
    birth.is_skipped = birth.is_in_backward && IsBeforeSkippedStep(call.begin);
    found_.all.push_back(birth);
    return {static_cast<Id>(found_.all.size() - 1), {birth.slot}};
  }

  void MarkAsHarmful(Id birth, Id call) {
    if (birth >= kMask) return;
    Id& reaches = found_.all[birth].reaches;
    if (reaches == kNone || dump_.calls[call].end < dump_.calls[reaches].end) reaches = call;
    harmful_.insert(birth);
  }

  // Returns the earliest value that unrecorded work may have read, among those born since `time`.
  [[nodiscard]] Taint EarliestLiveValue(std::uint32_t time = 0) const {
    const auto is_recent = [&](Id birth) {
      return dump_.calls[found_.all[birth].call].begin >= time;
    };
    if (const auto first = std::ranges::find_if(harmful_, is_recent); first != harmful_.end())
      return {*first};
    Taint earliest;
    for (const auto& [slot, call] : unused_) {
      const Id birth = taints_.at(slot).birth;
      if (birth > earliest.birth || !is_recent(birth)) continue;
      if (birth < earliest.birth) earliest = {birth};
      earliest.roots.push_back(slot);
    }
    return earliest;
  }

  [[nodiscard]] Id BirthOfInputs(Id call, bool counts_outputs = false) const {
    Id birth = kNone;
    for (const Id slot : dump_.SlotsOf(call)) {
      if (!IsRead(call, slot) && !(counts_outputs && dump_.IsOutputAt(slot))) continue;
      birth = std::min(birth, TaintAt(slot).birth);
      if (dump_.FormAt(slot).kind == Kind::kReal && std::isinf(dump_.ValueAt(slot).max))
        birth = std::min(birth, kMask);
    }
    return birth;
  }

  // Returns the earliest birth among all that the call read. A gradient also depends on what its
  // forward call saved.
  [[nodiscard]] Id InheritedBy(Id call) const {
    const Id forward = dump_.ForwardOf(call);
    return std::min(BirthOfInputs(call), forward == call ? kNone : BirthOfInputs(forward, true));
  }

  // Returns what the slot's edges lead to.
  [[nodiscard]] Taint TaintOfSources(Id slot) const {
    Taint taint;
    for (const auto& [edge, is_view] : flow_.SourcesOf(slot)) {
      if (edge.slot != kNone && dump_.IsMeasuredAt(edge.slot)) {
        taint.Merge(TaintAt(edge.slot));
        continue;
      }
      taint.Merge({InheritedBy(edge.call)});
      for (const Id any : dump_.SlotsOf(edge.call)) taint.Merge(TaintAt(any));
    }
    // A mask explains no NaN.
    return taint.birth == kMask && dump_.ValueAt(slot).has_nan() ? Taint() : taint;
  }

  // Says how a tensor can be non-finite although none of its sources is.
  [[nodiscard]] Birth Explain(Id call, Id slot) const {
    Birth birth{call, slot, Way::kUntraced};
    const Sources sources = flow_.SourcesOf(slot);
    for (const auto& [edge, is_view] : sources) {
      if (!dump_.calls[edge.call].is_recorded || edge.call == call)
        return {call, slot, Way::kUntraced};
      if (birth.way == Way::kHidden) continue;
      birth.producer = edge.call;
      if (edge.slot != kNone && dump_.slots[edge.slot].is_unwritten) {
        birth.way = Way::kUnwritten;
      } else if (edge.slot == kNone || !dump_.IsMeasuredAt(edge.slot)) {
        birth.way = Way::kHidden;
      } else if (dump_.IsNonFiniteAt(edge.slot) ||
                 (is_view && dump_.FormAt(edge.slot).elements < dump_.FormAt(slot).elements)) {
        // The source is a mask, or is only a part of the tensor.
        return {call, slot, Way::kUntraced};
      } else {
        const bool is_sum = sources.size() > 1 && dump_.calls[edge.call].is_gradient();
        birth.way = is_sum ? Way::kSummed : Way::kChanged;
      }
    }
    return birth;
  }

  // Traces a non-finite tensor that the call did not make.
  Taint Receive(Id call, Id slot, bool may_be_mask) {
    // A loss or a gradient is spoilt even if its infinities are those of a mask.
    const bool rejects_masks = dump_.calls[call].is_state() && !may_be_mask;
    if (Taint taint = TaintOfSources(slot); taint.birth < (rejects_masks ? kMask : kNone))
      return taints_[slot] = taint;
    if (dump_.slots[slot].is_unwritten) return {};
    // A tensor that no record made has only its statistics to be recognised by.
    const auto [first, is_new] = first_sightings_.try_emplace(dump_.slots[slot].value, slot);
    if (!is_new) return taints_[slot] = TaintAt(first->second);
    if (may_be_mask && HasOnlyMinusInf(dump_.ValueAt(slot))) {
      ++found_.masks;
      return taints_[slot] = {kMask};
    }
    const Birth birth = Explain(call, slot);
    Taint taint = birth.way == Way::kUntraced ? EarliestLiveValue() : Taint();
    if (!taint.is_fault()) taint = AddBirth(birth);
    taint.roots.push_back(slot);
    unused_[slot] = call;
    return taints_[slot] = taint;
  }

  void CarryThroughUnmeasured(Id call, Id slot) {
    if (dump_.IsMeasuredAt(slot) || dump_.EdgesAt(slot).empty() || !IsRead(call, slot)) return;
    if (const Taint taint = TaintOfSources(slot); taint.is_fault()) taints_[slot] = taint;
  }

  // A module with several results begins its backward call with the first gradient, and may get the
  // others from calls that run later.
  [[nodiscard]] bool ArrivesLate(Id call, Id slot) const {
    return std::ranges::any_of(dump_.EdgesAt(slot), [&](Edge edge) {
      const Call& producer = dump_.calls[edge.call];
      return producer.is_recorded && producer.begin > dump_.calls[call].begin;
    });
  }

  void ReceiveInputs(Id call, bool is_end) {
    for (const Id slot : dump_.SlotsOf(call)) {
      if (ArrivesLate(call, slot) != is_end) continue;
      // The result of a functional collective has no statistics until it is waited for.
      if (!found_.all.empty()) CarryThroughUnmeasured(call, slot);
      if (!dump_.IsNonFiniteAt(slot) || !IsRead(call, slot)) continue;
      const Call& record = dump_.calls[call];
      // A compiled backward pass is given the masks that its forward pass saved.
      const bool may_be_mask = dump_.slots[slot].role == Role::kInput &&
                               !flow_.IsInOptimizer(call) &&
                               (!record.is_gradient() || record.family == Family::kInductor);
      Receive(call, slot, may_be_mask);
    }
  }

  void End(Id call) {
    const Call& record = dump_.calls[call];
    if (!found_.all.empty()) {
      if (flow_.OperatorAt(call).is_collective) MarkAsHarmful(BirthOfInputs(call), call);
      ConsumeInputs(call);
    }
    for (const Id slot : dump_.SlotsOf(call)) {
      if (!dump_.IsOutputAt(slot) || !dump_.IsNonFiniteAt(slot)) continue;
      const Taint taint = TaintOfResult(call, slot);
      if (taint.birth == kNone) continue;
      taints_[slot] = taint;
      if (!taint.is_fault()) continue;
      for (const Id root : taint.roots) unused_[root] = call;
      if (IsResultOfStep(call) || HasSaturated(dump_.ValueAt(slot)))
        MarkAsHarmful(taint.birth, call);
    }
    if (record.family != Family::kCompiled) return;
    absl::erase_if(unused_, [&](const auto& each) { return IsForwardLaunch(each.second); });
  }

  // Inferred edges can miss a use, so without recorded ones a value counts sooner.
  [[nodiscard]] bool IsResultOfStep(Id call) const {
    const Call& record = dump_.calls[call];
    if (record.phase == Phase::kParameterGradients || flow_.OperatorAt(call).is_collective)
      return true;
    return !dump_.has_recorded_edges &&
           ((record.is_module && record.parent == kNone) || flow_.IsInOptimizer(call));
  }

  Taint TaintOfResult(Id call, Id slot) {
    const Call& record = dump_.calls[call];
    const bool hands_on = record.encloses_calls() || dump_.slots[slot].is_view;
    if (hands_on) {
      if (Taint taint = TaintOfSources(slot); taint.birth != kNone) return taint;
      const auto first = first_sightings_.find(dump_.slots[slot].value);
      if (first != first_sightings_.end()) return TaintAt(first->second);
    }
    const Id inherited = InheritedBy(call);
    if (inherited < kMask) return {inherited, {slot}};
    if (IsIntendedMask(flow_, call, slot, inherited == kMask)) {
      ++found_.masks;
      return {kMask};
    }
    if (dump_.slots[slot].is_unwritten) return {};
    Birth birth = hands_on ? Explain(call, slot) : Birth{call, slot, Way::kComputed};
    if (birth.way == Way::kUntraced) {
      // A module reads more than its inputs, but the other calls are given all that they read.
      if (Taint inner = EarliestLiveValue(record.is_module ? 0 : record.begin); inner.is_fault()) {
        for (const Id root : inner.roots) unused_.erase(root);
        return {inner.birth, {slot}};
      }
      birth.way = Way::kComputed;
    }
    birth.follows_mask = inherited == kMask;
    return AddBirth(birth);
  }

  // Programs compute indices such as `log(0).long()`, and then clamp or replace them. A NaN has no
  // such use.
  [[nodiscard]] bool ClampsToInteger(Id call) const {
    const auto slots = dump_.SlotsOf(call);
    const auto is_integer_result = [&](Id slot) {
      const ElementType type = dump_.FormAt(slot).element;
      return dump_.IsOutputAt(slot) && (IsSignedInteger(type) || IsUnsignedInteger(type));
    };
    return flow_.OperatorAt(call).name == "to" && std::ranges::any_of(slots, is_integer_result) &&
           std::ranges::none_of(slots, [&](Id slot) { return dump_.ValueAt(slot).has_nan(); });
  }

  // Marks the call's inputs as used, and decides whether they spoilt a result that is finite.
  void ConsumeInputs(Id call) {
    if (dump_.calls[call].is_module && dump_.level != "L0") return;
    const auto is_result = [&](Id slot) {
      return dump_.IsOutputAt(slot) && dump_.IsTensorAt(slot) &&
             EpsilonOf(dump_.FormAt(slot).element) > 0;
    };
    const auto slots = dump_.SlotsOf(call);
    if (std::ranges::none_of(slots, is_result) && !flow_.OperatorAt(call).name.starts_with("arg") &&
        !ClampsToInteger(call))
      return;
    const bool stays_finite = std::ranges::none_of(
        slots, [&](Id slot) { return is_result(slot) && dump_.IsNonFiniteAt(slot); });
    for (const Id slot : slots) {
      if (dump_.IsOutputAt(slot) || !dump_.IsMeasuredAt(slot)) continue;
      const bool is_non_finite = dump_.IsNonFiniteAt(slot);
      // A finite input is what is left of its source after a slice, or after a write in place.
      const Taint taint =
          is_non_finite && IsRead(call, slot) ? TaintAt(slot) : TaintOfSources(slot);
      for (const Id root : taint.roots) unused_.erase(root);
      if (is_non_finite && IsRead(call, slot) && stays_finite && !DiscardsNonFinites(flow_, call) &&
          !HasOnlyMinusInf(dump_.ValueAt(slot)))
        MarkAsHarmful(taint.birth, call);
    }
  }

  // What a loss scaler threw away can't be the source of anything in a later pass.
  void ForgetSkippedValues() {
    const auto is_skipped = [&](Id birth) { return birth < kMask && found_.all[birth].is_skipped; };
    std::erase_if(harmful_, is_skipped);
    const auto has_skipped = [&](Id slot) { return is_skipped(TaintAt(slot).birth); };
    absl::erase_if(unused_, [&](const auto& each) { return has_skipped(each.first); });
    absl::erase_if(first_sightings_, [&](const auto& each) { return has_skipped(each.second); });
  }

  void Observe(Id entry) {
    const EntryKind kind = EntryKindOf(dump_, entry);
    if (kind == EntryKind::kInput || kind == EntryKind::kLoss) {
      ForgetSkippedValues();
      is_after_loss_ = kind == EntryKind::kLoss;
    }
    if (const ParameterState* parameter = state_.Find(entry)) return ObserveParameter(*parameter);
    for (const Id slot : dump_.SlotsOf(entry)) {
      if (!dump_.IsNonFiniteAt(slot) || !Counts(kind, slot)) continue;
      const bool may_be_mask = kind == EntryKind::kInput ||
                               (kind == EntryKind::kOutput && dump_.FormAt(slot).elements > 1);
      const Id birth = Receive(entry, slot, may_be_mask).birth;
      if (kind != EntryKind::kInput) MarkAsHarmful(birth, entry);
    }
  }

  // Returns whether this non-finite tensor of an entry is worth tracing.
  [[nodiscard]] bool Counts(EntryKind kind, Id slot) const {
    // The call that reads a model's input says more than the entry does.
    if (kind == EntryKind::kInput) return !has_calls_;
    if (kind == EntryKind::kBuffer) {
      // A buffer may be a mask, or a bound that starts out as all Inf.
      const Value& value = dump_.ValueAt(slot);
      return value.has_nan() ||
             (!HasOnlyMinusInf(value) && value.infinities < dump_.FormAt(slot).elements);
    }
    return kind == EntryKind::kOutput || kind == EntryKind::kLoss ||
           (kind == EntryKind::kClipping && dump_.IsOutputAt(slot));
  }

  void ObserveParameter(const ParameterState& parameter) {
    const auto is_non_finite = [&](Id slot) { return slot != kNone && dump_.IsNonFiniteAt(slot); };
    const bool has_masked_weight =
        parameter.weight != kNone && HasOnlyMinusInf(dump_.ValueAt(parameter.weight));
    Id inherited = kNone;
    for (const Id slot : {has_masked_weight ? kNone : parameter.weight, parameter.gradient}) {
      if (is_non_finite(slot))
        inherited =
            std::min(inherited, Receive(parameter.entry, slot, /*may_be_mask=*/false).birth);
    }
    MarkAsHarmful(inherited, parameter.entry);
    if (is_non_finite(parameter.gradient)) spoilt_steps_.insert(parameter.step);
    std::vector<Id> results = parameter.state;
    if (!has_masked_weight || (is_non_finite(parameter.new_weight) &&
                               !HasOnlyMinusInf(dump_.ValueAt(parameter.new_weight))))
      results.push_back(parameter.new_weight);
    const auto spoilt = std::ranges::find_if(results, is_non_finite);
    if (spoilt == results.end()) return;
    const OptimizerStep& step = state_.steps()[parameter.step];
    Id birth = step.is_skipped ? kNone : inherited;
    if (birth >= kMask) birth = EarliestLiveValue(step.begin).birth;
    if (birth >= kMask || (step.is_skipped && found_.all[birth].is_skipped))
      birth = AddBirth({parameter.entry, *spoilt, Way::kComputed}).birth;
    found_.all[birth].is_skipped = false;
    MarkAsHarmful(birth, parameter.entry);
  }

  const Flow& flow_;
  const Dump& dump_;
  const TrainingState& state_;
  const bool has_calls_;
  bool is_after_loss_ = false;
  absl::flat_hash_map<Id, Taint> taints_;  // The key is the slot.
  // Maps the value of each tensor that no record made to the slot in which it was first seen.
  absl::flat_hash_map<Id, Id> first_sightings_;
  // Maps each root that no call has used yet to the last call that made it or handed it on.
  absl::flat_hash_map<Id, Id> unused_;
  std::set<Id> harmful_;       // The births that are known to affect a result.
  std::set<Id> spoilt_steps_;  // These optimizer steps received a non-finite gradient.
  Births found_;
};

}  // namespace

Births FindBirths(const Flow& flow, const TrainingState& state) {
  if (std::ranges::all_of(flow.dump().values, &Value::is_finite)) return {};
  return Tracer(flow, state).Run();
}

}  // namespace tensortap::analysis
