#include "tools/analysis/nan/origins.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace tensortap::analysis {
namespace {

// This stands in for an origin when a value's infinities are intended.
constexpr Id kMask = kNone - 1;

bool HasOnlyMinusInf(const Value& value) {
  return !value.has_nan() && value.min == -HUGE_VAL && value.max != HUGE_VAL;
}

// Returns whether a device that saturates flagged an overflow, although every element is finite.
bool HasSaturated(const Value& value) {
  return value.infinities > 0 && std::isfinite(value.max) && std::isfinite(value.min);
}

// Returns whether programs use this operator to get rid of non-finite elements.
bool RemovesNonFinites(const Operator& op) {
  return op.effect == Effect::kMoves ||
         std::ranges::any_of(std::array{"nan", "clamp", "maximum", "minimum", "argm", "topk",
                                        "sort", "isinf", "isfinite"},
                             [&](const char* word) { return absl::StrContains(op.name, word); });
}

class Tracer {
 public:
  explicit Tracer(const Flow& flow)
      : flow_(flow), dump_(flow.dump()), origins_(dump_.values.size(), kNone) {}

  NanOrigins Run() && {
    for (const auto [call, is_end] : dump_.events) {
      if (std::ranges::all_of(dump_.SlotsOf(call), [&](Id slot) { return !IsNonFinite(slot); }))
        continue;
      is_end ? End(call) : Begin(call);
    }
    for (Candidate& origin : all_) {
      origin.may_be_a_metric = origin.reaches == kNone && dump_.FormAt(origin.slot).elements == 1 &&
                               !dump_.ValueAt(origin.slot).has_nan();
    }
    for (const auto& [value, producer] : unused_) MarkAsAffecting(origins_[value], producer);
    for (const Candidate& origin : all_) {
      if (origin.reaches == kNone) {
        if (!result_.contained) result_.contained = Place::Of(dump_, origin.call);
      } else if (!origin.may_be_a_metric) {
        result_.first = Describe(origin);
        break;
      } else if (!result_.unused) {
        result_.unused = Describe(origin);
      }
    }
    return std::move(result_);
  }

 private:
  struct Candidate {
    Id call;
    Id slot;
    Id reaches = kNone;
    bool may_be_a_metric = false;
  };

  [[nodiscard]] bool IsNonFinite(Id slot) const {
    return dump_.IsTensorAt(slot) && !dump_.ValueAt(slot).is_finite();
  }
  Id& OriginAt(Id slot) { return origins_[dump_.slots[slot].value]; }
  [[nodiscard]] bool IsRead(Id call, Id slot) const {
    return !dump_.IsOutputAt(slot) && !flow_.IsUnread(call, slot);
  }

  Id AddOrigin(Id call, Id slot) {
    all_.push_back({call, slot});
    return static_cast<Id>(all_.size() - 1);
  }

  void MarkAsAffecting(Id origin, Id call) {
    if (origin >= kMask) return;
    Id& reaches = all_[origin].reaches;
    if (reaches == kNone || dump_.calls[call].end < dump_.calls[reaches].end) reaches = call;
    first_affecting_ = std::min(first_affecting_, origin);
  }

  // Returns the earliest origin whose value an unrecorded operator may have read, or kNone.
  [[nodiscard]] Id EarliestLiveOrigin() const {
    if (first_affecting_ != kNone) return first_affecting_;
    Id earliest = kNone;
    for (const auto& [value, producer] : unused_) earliest = std::min(earliest, origins_[value]);
    return earliest;
  }

  void Begin(Id call) {
    for (const Id slot : dump_.SlotsOf(call)) {
      if (!IsNonFinite(slot) || !IsRead(call, slot) || OriginAt(slot) != kNone ||
          flow_.MayMoveUnwritten(call))
        continue;
      const bool is_constant = dump_.slots[slot].role == Role::kInput &&
                               !dump_.calls[call].is_gradient() && !flow_.IsInOptimizer(call);
      if (is_constant && HasOnlyMinusInf(dump_.ValueAt(slot))) {
        OriginAt(slot) = kMask;
        ++result_.masks;
        continue;
      }
      const Id earlier = EarliestLiveOrigin();
      OriginAt(slot) = earlier != kNone ? earlier : AddOrigin(call, slot);
      unused_.emplace(dump_.slots[slot].value, call);
    }
  }

  // Returns the earliest origin among a call's inputs, or kMask if they are only masks, or kNone.
  Id OriginOfInputs(Id call, bool counts_outputs) {
    Id origin = kNone;
    for (const Id slot : dump_.SlotsOf(call)) {
      if (!IsRead(call, slot) && !(counts_outputs && dump_.IsOutputAt(slot))) continue;
      if (IsNonFinite(slot)) origin = std::min(origin, OriginAt(slot));
      if (dump_.FormAt(slot).kind == Kind::kReal && std::isinf(dump_.ValueAt(slot).max))
        origin = std::min(origin, kMask);
    }
    return origin;
  }

  bool IsIntendedMask(Id call, Id slot, Id inherited) {
    const Value& value = dump_.ValueAt(slot);
    const Operator& op = flow_.OperatorAt(call);
    if (value.has_nan() || dump_.calls[call].is_gradient()) return false;
    if (HasOnlyMinusInf(value) && (op.is_collective || dump_.calls[call].is_module))
      return inherited == kMask || op.ignores_first || OriginAt(slot) == kMask;
    // A scalar such as a loss is not a mask, and neither is an overflow in a tensor that holds a
    // mask.
    const bool is_fill = op.effect == Effect::kMoves || op.name.starts_with("full") ||
                         op.name.ends_with("fill") || op.name.ends_with("tensor") ||
                         op.name == "newfull";
    return inherited == kMask &&
           (is_fill || (dump_.FormAt(slot).elements > 1 &&
                        (HasOnlyMinusInf(value) || op.name == "neg" || op.name == "mul")));
  }

  void End(Id call) {
    const Call& record = dump_.calls[call];
    const Operator& op = flow_.OperatorAt(call);
    Id inherited = OriginOfInputs(call, false);
    if (op.allocates || (inherited == kNone && flow_.MayMoveUnwritten(call) && !op.is_collective &&
                         !HasInfiniteArgument(call)))
      return;
    if (record.is_gradient() && record.twin != kNone)
      inherited = std::min(inherited, OriginOfInputs(record.twin, true));
    ConsumeInputs(call, inherited);
    for (const Id slot : dump_.SlotsOf(call)) {
      if (!dump_.IsOutputAt(slot) || !IsNonFinite(slot) || flow_.IsUnwritten(call, slot)) continue;
      Id& origin = OriginAt(slot);
      if (!record.is_module || origin == kNone) origin = OriginOfOutput(call, slot, inherited);
      if (origin == kMask) continue;
      unused_[dump_.slots[slot].value] = call;
      const bool is_outermost = record.is_module && (record.parent == kNone ||
                                                     record.phase == Phase::kParameterGradients);
      if (is_outermost || op.is_collective || flow_.IsInOptimizer(call))
        MarkAsAffecting(origin, call);
    }
  }

  [[nodiscard]] bool HasInfiniteArgument(Id call) const {
    return std::ranges::any_of(dump_.SlotsOf(call), [&](Id slot) {
      return dump_.FormAt(slot).kind == Kind::kReal && !std::isfinite(dump_.ValueAt(slot).max);
    });
  }

  Id OriginOfOutput(Id call, Id slot, Id inherited) {
    if (inherited < kMask) return inherited;
    if (IsIntendedMask(call, slot, inherited)) {
      ++result_.masks;
      return kMask;
    }
    const Id inner = dump_.calls[call].is_module ? EarliestLiveOrigin() : kNone;
    return inner != kNone ? inner : AddOrigin(call, slot);
  }

  // Marks the call's non-finite inputs as used, and decides whether they affected a finite output.
  void ConsumeInputs(Id call, Id inherited) {
    const auto is_result = [&](Id slot) {
      return dump_.IsOutputAt(slot) && dump_.IsTensorAt(slot) &&
             EpsilonOf(dump_.FormAt(slot).element) > 0;
    };
    const Operator& op = flow_.OperatorAt(call);
    if (inherited >= kMask || (dump_.calls[call].is_module && dump_.level != "L0")) return;
    if (op.is_collective) return MarkAsAffecting(inherited, call);
    const bool gives_numbers = std::ranges::any_of(dump_.SlotsOf(call), is_result);
    if (!gives_numbers && !op.name.starts_with("arg")) return;
    const bool stays_finite = std::ranges::none_of(
        dump_.SlotsOf(call), [&](Id slot) { return is_result(slot) && IsNonFinite(slot); });
    for (const Id slot : dump_.SlotsOf(call)) {
      if (!IsNonFinite(slot) || !IsRead(call, slot)) continue;
      unused_.erase(dump_.slots[slot].value);
      // A finite output can still be wrong, as when a division by Inf gives zero.
      if (stays_finite && !RemovesNonFinites(op) && !HasOnlyMinusInf(dump_.ValueAt(slot)))
        MarkAsAffecting(OriginAt(slot), call);
    }
  }

  NanOrigin Describe(const Candidate& origin) {
    const Call& seen = dump_.calls[origin.call];
    const bool is_output = dump_.IsOutputAt(origin.slot);
    const Id hidden = seen.is_gradient() && (!is_output || seen.is_module)
                          ? flow_.HiddenSourceOf(origin.call, origin.slot)
                          : kNone;
    NanOrigin described;
    described.place = Place::Of(dump_, hidden != kNone ? hidden : origin.call);
    described.what = dump_.ValueAt(origin.slot).has_nan() ? "NaN" : "Inf";
    described.event = is_output ? seen.end : seen.begin;
    if (origin.reaches != origin.call) described.reaches = dump_.NameOf(origin.reaches);
    described.may_be_scaler_overflow =
        seen.is_gradient() &&
        std::ranges::count(dump_.forms, ElementType::kFloat16, &Form::element) > 0;
    if (HasSaturated(dump_.ValueAt(origin.slot))) {
      described.what = "overflow";
      described.summary =
          "The device set its overflow flag in this call, or in unrecorded code just before it. "
          "This device saturates: it stores the largest finite number instead of an Inf, and zero "
          "instead of a NaN.";
    } else if (hidden != kNone) {
      described.summary =
          absl::StrCat("It receives a finite gradient, but the gradient that it passes to ",
                       dump_.NameOf(origin.call), " is not finite.");
    } else if (dump_.slots[origin.slot].role == Role::kParameter) {
      described.kind = NanOrigin::Kind::kParameter;
      described.summary =
          "One of its parameters already has a NaN or Inf. Check the checkpoint, or record the "
          "steps before this one.";
    } else if (!is_output) {
      described.kind = NanOrigin::Kind::kInput;
      described.summary =
          "One of its inputs has a NaN or Inf, and no recorded call produced that input. Check the "
          "data, the weights, and any code that was not recorded.";
    } else if (flow_.OperatorAt(origin.call).is_collective) {
      described.kind = NanOrigin::Kind::kReceived;
      described.summary =
          "No recorded rank sent a NaN or Inf to this collective. Either the sum overflowed, or "
          "the value came from a rank that was not recorded.";
    } else {
      described.summary = OriginOfInputs(origin.call, false) == kMask
                              ? "Its inputs are finite apart from the infinities of a mask, but "
                                "its output has a NaN or Inf."
                              : "Its inputs are finite, but its output has a NaN or Inf.";
    }
    for (const Id slot : dump_.SlotsOf(origin.call)) {
      if (slot == origin.slot ||
          (dump_.FormAt(slot).kind != Kind::kNull && described.values.size() < 12))
        described.values.push_back({dump_.PathAt(slot), DescribeValue(dump_, slot)});
    }
    return described;
  }

  const Flow& flow_;
  const Dump& dump_;
  std::vector<Id> origins_;  // Holds each value's origin, as an index into `all_` or as kMask.
  std::vector<Candidate> all_;
  // Maps each non-finite value that no call has used yet to the call that produced it.
  absl::flat_hash_map<Id, Id> unused_;
  Id first_affecting_ = kNone;
  NanOrigins result_;
};

}  // namespace

NanOrigins FindNanOrigins(const Flow& flow) { return Tracer(flow).Run(); }

}  // namespace tensortap::analysis
