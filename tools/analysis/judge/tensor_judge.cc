#include "tools/analysis/judge/tensor_judge.h"

#include <algorithm>
#include <cmath>

#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/constants/constants.h"
#include "tools/analysis/judge/masks.h"

namespace tensortap::analysis {

TensorJudge::TensorJudge(const Alignment& alignment, const Precision& precision,
                         const Strictness& strictness, const Baseline& baseline,
                         const History& history, Judgement& judgement)
    : alignment_(alignment),
      good_(alignment.good.dump),
      bad_(alignment.bad.dump),
      precision_(precision),
      strictness_(strictness),
      baseline_(baseline),
      history_(history),
      judgement_(judgement),
      good_flow_(alignment.good, /*is_bad_run=*/false, precision, baseline, traces_),
      bad_flow_(alignment.bad, /*is_bad_run=*/true, precision, baseline, traces_),
      levels_(alignment.bad.flow),
      untraced_(alignment, precision, levels_, baseline, history, judgement.weights,
                judgement.limit),
      measured_(bad_.values.size()) {
  for (const Id call : EntriesOf(bad_))
    has_parameters_ |= EntryKindOf(bad_, call) == EntryKind::kParameter && alignment.IsPaired(call);
}

void TensorJudge::MoveTo(std::uint32_t time) {
  now_ = time;
  call_ = bad_.events[time].call;
  untraced_.NoteCall(call_);
}

Distance TensorJudge::Measure(SlotPair pair) const {
  return DistanceBetween(good_, pair.good, bad_, pair.bad, strictness_.ignores_dtypes);
}

const ErrorTrace& TensorJudge::TraceAt(Id bad_slot) const {
  const Id trace = bad_flow_.TraceAt(bad_slot);
  return traces_[trace == kNone ? kIdentical : trace];
}

Id TensorJudge::FirstConfirmed() const {
  const Suspicions& all = judgement_.suspicions;
  const auto found = std::ranges::find_if(all, [](const Suspicion& suspicion) {
    return suspicion.is_confirmed() && !suspicion.receipt;
  });
  return found == all.end() ? kNone : static_cast<Id>(found - all.begin());
}

const ErrorTrace& TensorJudge::Judge(SlotPair pair,
                                     const std::optional<ArgumentDifference>& argument) {
  if (ReuseTrace(pair)) return TraceAt(pair.bad);
  const bool is_unwritten =
      good_.slots[pair.good].is_unwritten || bad_.slots[pair.bad].is_unwritten;
  Case each{pair, argument, is_unwritten ? Distance{Distance::Kind::kUnknown} : Measure(pair)};
  // One operator may end in another autograd node on each device.
  const bool is_of_other_node = each.distance.kind == Distance::Kind::kShape &&
                                bad_.calls[call_].phase == Phase::kBackward &&
                                !bad_.calls[call_].encloses_calls() && bad_.IsOutputAt(pair.bad);
  if (each.distance.kind == Distance::Kind::kUnknown || is_of_other_node) {
    good_flow_.PassThroughSlot(alignment_.bad.partners[call_], pair.good);
    bad_flow_.PassThroughSlot(call_, pair.bad);
    return TraceAt(pair.bad);
  }
  if (AreEquivalentMasks(good_.ValueAt(pair.good), good_.FormAt(pair.good), bad_.ValueAt(pair.bad),
                         bad_.FormAt(pair.bad)))
    each.distance = {.norm = each.distance.norm};
  judgement_.scores[call_].is_unconfirmed |= each.distance.is_unconfirmed;
  const double error = each.distance.error();
  if (error == 0 && errors_.empty()) {
    Store(each, {});
  } else if (error == 0 || !JudgeAsEarlierResult(each)) {
    Predict(each, /*asks_both_runs=*/!HaveSameSources(pair));
    if (error > each.allowed_noise) Predict(each, /*asks_both_runs=*/true);
    const bool is_real = EpsilonOf(bad_.FormAt(pair.bad).element) > 0;
    const bool has_size = each.distance.kind == Distance::Kind::kNumbers && (is_real || error == 0);
    Store(each, has_size ? JudgeNumbers(each) : JudgeSizeless(each));
  }
  return TraceAt(pair.bad);
}

// A tensor is described by its producer and by each of its readers, but is judged only once.
bool TensorJudge::ReuseTrace(SlotPair pair) {
  const Measured& known = measured_[bad_.slots[pair.bad].value];
  if (known.good_value != good_.slots[pair.good].value) return false;
  Link(pair, known.trace);
  UpdateScore(pair.bad, traces_[known.trace], 0);
  for (const Share share : traces_[known.trace].shares()) {
    // A verdict names the first call that a model's input affects, if there is one.
    Suspicion& suspicion = judgement_.suspicions[share.suspicion];
    if (EntryKindOf(bad_, suspicion.call) != EntryKind::kInput || bad_.calls[call_].is_state() ||
        bad_.slots[suspicion.slots.bad].value != bad_.slots[pair.bad].value)
      continue;
    suspicion.call = call_;
    suspicion.slots = pair;
  }
  return true;
}

// Weights are judged before the step's calls, and other tensors may be left over from the previous
// step, or be a copy that lost its edges.
bool TensorJudge::JudgeAsEarlierResult(const Case& each) {
  const SlotPair pair = each.pair;
  if (bad_.IsOutputAt(pair.bad)) return false;
  const std::uint64_t fingerprint = FingerprintOf(alignment_, pair);
  const WeightVerdicts& weights = judgement_.weights;
  const auto weight = weights.differing.find(fingerprint);
  const bool has_edges = !bad_.EdgesAt(pair.bad).empty();
  if (weight == weights.differing.end() &&
      (has_edges || !(history_.errors.contains(fingerprint) || errors_.contains(fingerprint)) ||
       each.distance.kind != Distance::Kind::kNumbers))
    return false;
  ErrorTrace trace;
  trace.error = trace.noise = Capped(each.distance.error());
  trace.is_flipped = EpsilonOf(bad_.FormAt(pair.bad).element) == 0;
  if (trace.is_flipped) trace.error = trace.noise = 1;
  if (weight != weights.differing.end() && weight->second.is_too_far()) {
    Suspicion& suspicion = judgement_.suspicions[judgement_.weights_suspicion];
    const bool is_unread = suspicion.time == 0 && !bad_.calls[call_].is_state();
    if (is_unread && weights.standing_out.value_or(fingerprint) == fingerprint) {
      suspicion.call = call_;
      suspicion.slots = pair;
      suspicion.distance = weight->second.distance;
      suspicion.allowed = weight->second.allowed;
      suspicion.time = std::max(now_, 1U);
    }
    trace.noise = 0;
    const bool has_size = each.distance.kind == Distance::Kind::kNumbers;
    trace.Add({judgement_.weights_suspicion, has_size ? trace.error : kSizeless});
  }
  Store(each, trace);
  return true;
}

bool TensorJudge::HaveSameSources(SlotPair pair) const {
  return std::ranges::equal(good_.EdgesAt(pair.good), bad_.EdgesAt(pair.bad),
                            [&](Edge good, Edge bad) {
                              return alignment_.bad.partners[bad.call] == good.call &&
                                     (bad.slot == kNone || bad_.IsMeasuredAt(bad.slot));
                            });
}

bool TensorJudge::HasSameCode(const Case& each) const {
  if (each.argument || each.distance.kind == Distance::Kind::kDtype) return false;
  if (!bad_.IsOutputAt(each.pair.bad) && bad_.has_recorded_edges && good_.has_recorded_edges &&
      alignment_.bad.flow.SourcesOf(each.pair.bad).empty() &&
      alignment_.good.flow.SourcesOf(each.pair.good).empty()) {
    // The same code reads other numbers, such as a buffer's.
    return each.distance.kind == Distance::Kind::kNumbers && !each.prediction.trace.is_opaque &&
           EpsilonOf(bad_.FormAt(each.pair.bad).element) > 0 && alignment_.bad.shares_apis &&
           !IsMaskLike(bad_.ValueAt(each.pair.bad));
  }
  if (!bad_.EdgesAt(each.pair.bad).empty()) return HaveSameSources(each.pair);
  return bad_.IsOutputAt(each.pair.bad) && good_.EdgesAt(each.pair.good).empty() &&
         alignment_.IsSameFunction(call_) &&
         (!bad_.calls[call_].is_module || !alignment_.bad.shares_apis);
}

void TensorJudge::Predict(Case& each, bool asks_both_runs) {
  const SlotPair pair = each.pair;
  Prediction& prediction = each.prediction = bad_flow_.Predict(call_, pair.bad);
  if (asks_both_runs)
    prediction.Merge(good_flow_.Predict(alignment_.bad.partners[call_], pair.good));
  if (prediction.trace.is_untraced || prediction.trace.is_opaque)
    untraced_.Raise(call_, pair, prediction);
  RaiseToMeasuredNoise(each);
  WithdrawExcuses(each);
  SetLimits(each);
}

// Norms don't show everything, so a call may also have the noise that its fellows were seen to
// have.
void TensorJudge::RaiseToMeasuredNoise(Case& each) const {
  Prediction& prediction = each.prediction;
  ErrorTrace& trace = prediction.trace;
  double level = prediction.reweighs ? levels_.OfFellows(call_, each.pair.bad) : 0;
  if (prediction.normalises) level = std::max(level, levels_.recent());
  // Without sketches, the operands' errors may have been much larger than they seemed.
  if (each.distance.is_lower_bound && !errors_.empty()) {
    const double unseen = std::max(levels_.recent(), RoundingOf(precision_.coarsest()));
    level = std::max(level, kLowerBoundGain * unseen * prediction.cancellation);
  }
  if (level > trace.noise) {
    trace.error = Capped(trace.noise > 0 ? level * trace.error / trace.noise : level + trace.error);
    trace.noise = Capped(level);
  }
  if (trace.is_flipped) trace.noise = trace.error = std::max(trace.error, 1.0F);
}

// Neither flips nor cancellation change all the elements by one factor.
void TensorJudge::WithdrawExcuses(Case& each) const {
  Prediction& prediction = each.prediction;
  ErrorTrace& trace = prediction.trace;
  const Form& form = bad_.FormAt(each.pair.bad);
  const bool is_scaled =
      ScaleBetween(good_.ValueAt(each.pair.good), bad_.ValueAt(each.pair.bad), form).has_value();
  if (each.argument || is_scaled) prediction.flips = 0;
  // A bias's gradient that is nothing but noise may be nearly zero in one run, which is a factor
  // too.
  const bool may_be_noise = form.shape.size() <= 1 && judgement_.limit * trace.noise > 1;
  if (is_scaled && !may_be_noise && !trace.is_untraced && !trace.is_opaque && !trace.is_flipped) {
    const double most = kUnseenGain * std::max(prediction.given, prediction.rounding);
    trace.noise = std::min(trace.noise, Capped(most));
  }
}

void TensorJudge::SetLimits(Case& each) const {
  const ErrorTrace& trace = each.prediction.trace;
  const Form& form = bad_.FormAt(each.pair.bad);
  double extra = each.prediction.flips;
  if (form.element == ElementType::kFloat16 && each.distance.norm > 0)
    extra += kSmallestFloat16 * std::sqrt(form.elements) / each.distance.norm;
  const double limit = judgement_.limit *
                       (1 + std::sqrt(kFewElements / std::max(form.elements, kFewElements))) *
                       (bad_.calls[call_].is_gradient() ? kGradientSpread : 1);
  const auto limit_for = [&](double expected) {
    if (strictness_.is_exact) return 0.0;
    return (limit * std::max(expected, baseline_.ErrorAt(each.pair.good))) + extra;
  };
  each.allowed_noise = limit_for(trace.noise);
  each.allowed = trace.shares().empty() ? each.allowed_noise : limit_for(kFaultGain * trace.error);
}

// Unrecorded code may have read a result that carries a suspicion.
void TensorJudge::AdoptSuspicion(Case& each) {
  ErrorTrace& trace = each.prediction.trace;
  const bool is_outside = bad_.has_recorded_edges && good_.has_recorded_edges &&
                          alignment_.bad.shares_apis && !trace.is_opaque &&
                          !bad_.calls[call_].is_gradient() && !untraced_.MayBeStoredGradient(call_);
  if (!trace.is_untraced && !trace.is_opaque) return;
  Id adopted = trace.is_opaque ? trace.Largest().suspicion : kNone;
  for (const auto [call, slot] :
       tainted_ | std::views::reverse | std::views::take(kRecentResults)) {
    const bool is_given = EntryKindOf(bad_, call) == EntryKind::kInput;
    if (is_given ? !trace.is_opaque : bad_flow_.IsUsed(call, slot)) continue;
    const Id suspicion = TraceAt(slot).Largest().suspicion;
    if (!judgement_.suspicions[suspicion].is_provisional) adopted = std::min(adopted, suspicion);
  }
  if (adopted == kNone && !is_outside) adopted = FirstConfirmed();
  if (adopted == kNone) return;
  trace.Add({adopted, kSizeless});
  each.allowed = INFINITY;
}

// Unrecorded code in a module may have added the results of its calls to the module's own.
void TensorJudge::InheritUnusedResults(ErrorTrace& trace) const {
  for (const auto [call, slot] :
       tainted_ | std::views::reverse | std::views::take(kRecentResults)) {
    if (bad_.calls[call].begin < bad_.calls[call_].begin || bad_flow_.IsUsed(call, slot)) continue;
    for (const Share share : TraceAt(slot).shares()) trace.Add(share);
  }
}

// Judges integers, and tensors that differ in their shape, their dtype or their NaNs.
ErrorTrace TensorJudge::JudgeSizeless(Case& each) {
  using enum Distance::Kind;
  const Distance::Kind kind = each.distance.kind;
  const ErrorTrace& predicted = each.prediction.trace;
  const Value& good = good_.ValueAt(each.pair.good);
  const Value& bad = bad_.ValueAt(each.pair.bad);
  // Under a loss scaler, noise decides which elements of an overflowing gradient are finite.
  if (kind == kNonFinite && !good.is_finite() && !bad.is_finite() &&
      (bad_.calls[call_].is_gradient() || untraced_.MayBeStoredGradient(call_)))
    return predicted;
  ErrorTrace trace;
  trace.error = 1;
  trace.size = predicted.size;
  const bool has_new_nan = good.has_nan() != bad.has_nan();
  const bool is_near_tie = kind == kNumbers && each.prediction.flips > 0 &&
                           each.distance.relative <= each.prediction.flips;
  const bool follows_tie = predicted.is_flipped && kind != kDtype && !has_new_nan;
  trace.is_flipped = !strictness_.is_exact && (is_near_tie || follows_tie);
  if (trace.is_flipped) {
    trace.noise = 1;
    // Each choice that flips changes its index by at least 1.
    const double flipped = each.distance.relative * each.distance.norm /
                           std::sqrt(bad_.FormAt(each.pair.bad).elements);
    if (!follows_tie && !untraced_.MayBeStoredGradient(call_))
      judgement_.near_ties.push_back({call_, flipped});
  } else if (kind == kDtype) {
    trace.is_narrowed = EpsilonOf(bad_.FormAt(each.pair.bad).element) >
                        EpsilonOf(good_.FormAt(each.pair.good).element);
    trace.noise = good_flow_.Predict(alignment_.bad.partners[call_], each.pair.good).trace.noise;
    trace.error = std::max(Capped(each.distance.relative), trace.noise);
  }
  // Any difference may change integers, but only a large one changes a shape or makes a NaN.
  float needed = kind == kNumbers ? 0 : static_cast<float>(kTotalError);
  if (kind == kDtype) needed = kSizeless;
  const auto is_explained = [&] {
    return trace.is_flipped || (!predicted.shares().empty() && predicted.Largest().error >= needed);
  };
  if (!is_explained()) AdoptSuspicion(each);
  for (const Share share : predicted.shares()) {
    const bool explains = !trace.is_flipped && share.error == predicted.Largest().error;
    trace.Add({share.suspicion, explains && is_explained() ? kSizeless : share.error});
  }
  if (!is_explained()) trace.Add({OpenFor(each), kSizeless});
  return trace;
}

// Copies the shares that have not vanished, and returns whether any has.
bool TensorJudge::KeepSurvivors(const Case& each, ErrorTrace& trace) {
  const ErrorTrace& predicted = each.prediction.trace;
  const double error = each.distance.relative;
  double others = each.allowed_noise;
  for (const Share share : predicted.shares()) {
    if (share.error < kVanishing * error && !strictness_.is_exact)
      others = std::max(others, judgement_.limit * share.error);
  }
  bool has_any_vanished = false;
  for (const Share share : predicted.shares()) {
    Suspicion& suspicion = judgement_.suspicions[share.suspicion];
    // Code that differs in the forward pass differs in the backward pass too, where noise is
    // higher.
    const bool is_echo = bad_.calls[call_].is_gradient() && error <= each.allowed_noise &&
                         !bad_.calls[suspicion.call].is_gradient();
    if (is_echo || (share.error >= kVanishing * error && error <= others)) {
      has_any_vanished = suspicion.has_vanished = true;
      continue;
    }
    const bool explains = error > each.allowed_noise && error <= each.allowed &&
                          share.error == predicted.Largest().error;
    trace.Add({share.suspicion, explains ? trace.error : std::min(share.error, trace.error)});
  }
  return has_any_vanished;
}

ErrorTrace TensorJudge::JudgeNumbers(Case& each) {
  const ErrorTrace& predicted = each.prediction.trace;
  const double error = each.distance.relative;
  const Value& value = bad_.ValueAt(each.pair.bad);
  const bool hides_errors = IsMaskLike(value) || value.has_nan() ||
                            (error == 0 && value.min != good_.ValueAt(each.pair.good).min);
  if (strictness_.is_exact && !predicted.shares().empty()) each.allowed = INFINITY;
  if (hides_errors && error <= each.allowed_noise) {
    ErrorTrace trace = predicted;
    trace.is_untraced = trace.is_opaque = false;
    return trace;
  }
  if (error > each.allowed) {
    AdoptSuspicion(each);
  } else if (predicted.is_untraced && bad_.calls[call_].is_module &&
             bad_.IsOutputAt(each.pair.bad)) {
    InheritUnusedResults(each.prediction.trace);
  }
  ErrorTrace trace;
  trace.error = Capped(error);
  trace.size = predicted.size;
  const bool has_any_vanished = KeepSurvivors(each, trace);
  const bool has_other_setting =
      error > 0 && each.argument && each.argument->is_setting && !has_any_vanished;
  if (error > each.allowed || has_other_setting) trace.Add({OpenFor(each), trace.error});
  if (error <= each.allowed_noise && !has_other_setting) {
    trace.noise = trace.error;
    if (predicted.shares().empty() && !untraced_.MayBeStoredGradient(call_))
      NoteMargin(error, each.allowed, predicted.is_opaque);
    levels_.Note(call_, each.pair.bad, error, each.prediction.cancellation);
    if (bad_.calls[call_].phase == Phase::kForward &&
        bad_.FormAt(each.pair.bad).elements >= kFewElements)
      untraced_.NoteForwardResult(trace);
  } else {
    // The call has changed the noise by the same factor as the whole error.
    const bool is_linear = predicted.error < kTotalError && error < predicted.error;
    trace.noise =
        std::min(trace.error, predicted.noise * (is_linear ? trace.error / predicted.error : 1));
  }
  return trace;
}

void TensorJudge::NoteMargin(double error, double allowed, bool is_opaque) {
  CallError& closest = is_opaque ? judgement_.closest_opaque : judgement_.closest;
  if (error * closest.allowed > closest.error * allowed) closest = {call_, error, allowed};
}

Id TensorJudge::Open(SlotPair pair, const Distance& distance, double allowed) {
  judgement_.suspicions.push_back(
      {.call = call_, .slots = pair, .distance = distance, .allowed = allowed, .time = now_});
  return static_cast<Id>(judgement_.suspicions.size() - 1);
}

Id TensorJudge::OpenFor(const Case& each) {
  const bool is_real = EpsilonOf(bad_.FormAt(each.pair.bad).element) > 0;
  const Id id = Open(each.pair, each.distance, is_real ? each.allowed : 0);
  Suspicion& suspicion = judgement_.suspicions[id];
  const ErrorTrace& predicted = each.prediction.trace;
  suspicion.input_error = each.prediction.given;
  suspicion.has_same_code = HasSameCode(each);
  suspicion.is_by_argument = each.argument && each.argument->is_setting;
  suspicion.is_opaque = predicted.is_opaque;
  suspicion.is_provisional =
      has_parameters_ && untraced_.MayBeStoredGradient(call_) &&
      (alignment_.bad.flow.IsInOptimizer(call_) || untraced_.is_in_step() ||
       bad_.calls[call_].is_state() || (predicted.is_untraced && !bad_.IsOutputAt(each.pair.bad)));
  const bool is_received = alignment_.bad.flow.OperatorAt(call_).is_collective &&
                           bad_.IsOutputAt(each.pair.bad) && !each.argument;
  if (is_received && !strictness_.is_exact) {
    suspicion.receipt = {.call = call_,
                         .error = each.distance.error() / each.prediction.cancellation};
  }
  return id;
}

void TensorJudge::Accept(SlotPair pair, const Distance& distance, double allowed) {
  ErrorTrace trace;
  trace.error = Capped(distance.error());
  trace.noise = std::min(trace.error, Capped(allowed));
  Store({.pair = pair, .argument = std::nullopt, .distance = distance, .allowed = allowed}, trace);
}

void TensorJudge::Store(const Case& each, const ErrorTrace& trace) {
  const SlotPair pair = each.pair;
  Id index = kIdentical;
  if (trace.error > 0 || !trace.shares().empty()) {
    index = static_cast<Id>(traces_.size());
    traces_.push_back(trace);
  }
  if (each.distance.error() > 0) errors_[FingerprintOf(alignment_, pair)] = trace.error;
  // A mask's statistics may be the same for tensors that have other errors.
  if (each.distance.error() > 0 || index == kIdentical)
    measured_[bad_.slots[pair.bad].value] = {good_.slots[pair.good].value, index};
  Link(pair, index);
  ErrorTrace scored = trace;
  scored.error = Capped(each.distance.error());
  if (each.distance.kind != Distance::Kind::kNumbers && !trace.is_flipped) scored.noise = 0;
  UpdateScore(pair.bad, scored, std::isfinite(each.allowed) ? each.allowed_noise : 0);
  const bool is_made_here = bad_.IsOutputAt(pair.bad) || bad_.calls[call_].is_state();
  if (is_made_here && !trace.shares().empty()) tainted_.push_back({call_, pair.bad});
}

void TensorJudge::Link(SlotPair pair, Id trace) {
  good_flow_.SetMeasured(pair.good, trace);
  bad_flow_.SetMeasured(pair.bad, trace);
}

void TensorJudge::UpdateScore(Id bad_slot, const ErrorTrace& trace, double allowed) {
  using enum Score::State;
  // A call is scored by its inputs only if the dump has none of its outputs.
  const Id last = bad_.calls[call_].first_slot + bad_.calls[call_].slot_count - 1;
  if (!bad_.IsOutputAt(bad_slot) && bad_.IsOutputAt(last) && !bad_.calls[call_].is_state()) return;
  Score& score = judgement_.scores[call_];
  const Score::State inexact = trace.error > trace.noise ? kDiffers : kRounding;
  score.state = std::max(score.state, trace.error > 0 ? inexact : kIdentical);
  if (trace.error < score.error) return;
  score.error = trace.error;
  score.allowed = Capped(allowed);
}

}  // namespace tensortap::analysis
