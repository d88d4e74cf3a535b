#include "tools/analysis/compare/judge.h"

#include <algorithm>
#include <utility>

#include "tools/analysis/compare/blame.h"
#include "tools/analysis/compare/distance.h"
#include "tools/analysis/compare/suspicions.h"
#include "tools/analysis/compare/tolerance.h"

namespace tensortap::analysis {
namespace {

// Outside any module, a difference that has passed through this many calls is not a rewrite.
constexpr std::uint8_t kLongestRewrite = 16;
// The input of an unrecorded operator is looked for among this many recent events.
constexpr std::uint32_t kRecent = 16;
constexpr std::size_t kMaxRewrites = 20;

// Summarises the noise and the suspected errors in a call's inputs.
struct InputSummary {
  std::vector<Operand> operands;
  Trace taint;  // The trace of the input that has the earliest suspicion.
  double taint_norm = 0;
  double noise = 0;
  double error = 0;
  double epsilon = 0;
};

struct ForwardState {
  float noise = 0;
  float taint = 0;
  Id suspicion = kNone;
};

class Judge {
 public:
  Judge(const Alignment& alignment, const Strictness& strictness, const Baseline& baseline,
        Drift& drift)
      : alignment_(alignment),
        good_(alignment.good.dump),
        bad_(alignment.bad.dump),
        flow_(alignment.bad.flow),
        strictness_(strictness),
        baseline_(baseline),
        drift_(drift),
        suspicions_(bad_),
        traces_(bad_.values.size()),
        forwards_(bad_.calls.size()),
        begins_(bad_.record_count) {
    judgement_.scores.resize(bad_.record_count);
  }

  Judgement Run() && {
    drift_.BeginStep(bad_.step);
    for (; now_ < bad_.events.size(); ++now_) {
      call_ = bad_.events[now_].call;
      const bool is_end = bad_.events[now_].is_end;
      if (!is_end) begins_[call_] = now_;
      if (IsComparable()) {
        alignment_.PairSlots(call_, pairs_);
        is_end ? JudgeOutputs() : JudgeInputs();
      } else if (is_end) {
        PassThrough();
      }
    }
    Conclude();
    return std::move(judgement_);
  }

 private:
  // Returns whether the call has a recorded partner that describes the same work. A cast that only
  // one run needs has its own backward node only in that run.
  [[nodiscard]] bool IsComparable() const {
    const Id partner = alignment_.bad.partners[call_];
    return partner < good_.record_count &&
           (is_module() ||
            flow_.SharesNodeWithInput(call_) == alignment_.good.flow.SharesNodeWithInput(partner));
  }

  [[nodiscard]] bool AreTensors(SlotPair pair) const {
    return pair.good != kNone && pair.bad != kNone && good_.IsTensorAt(pair.good) &&
           bad_.IsTensorAt(pair.bad);
  }

  Trace& TraceAt(Id slot) { return traces_[bad_.slots[slot].value]; }
  bool IsKnown(SlotPair pair) { return TraceAt(pair.bad).partner == good_.slots[pair.good].value; }
  [[nodiscard]] bool is_module() const { return bad_.calls[call_].is_module; }

  [[nodiscard]] bool IsOutsideModules() const {
    const Id parent = bad_.calls[call_].parent;
    return parent == kNone || !bad_.calls[parent].is_module || !alignment_.bad.shares_modules;
  }

  [[nodiscard]] Distance Measure(SlotPair pair) const {
    return DistanceBetween(good_, pair.good, bad_, pair.bad, strictness_.ignores_dtypes);
  }

  // Uses the good run's precision, so a lower one in the bad run is allowed only with
  // --ignore-dtypes.
  [[nodiscard]] double EpsilonAt(SlotPair pair) const {
    const double a = EpsilonOf(good_.FormAt(pair.good).element);
    return strictness_.ignores_dtypes ? std::max(a, EpsilonOf(bad_.FormAt(pair.bad).element)) : a;
  }

  [[nodiscard]] double Calibrated(double allowed, const Distance& distance, SlotPair pair) const {
    if (strictness_.is_exact) return 0;
    return std::max(distance.kind == Distance::Kind::kNumbers ? allowed : 0,
                    kGrowth * baseline_.ErrorAt(pair.good));
  }

  Id OpenSuspicion(SlotPair pair, const Distance& distance, double allowed, double input_error) {
    return suspicions_.Open({call_, pair, distance, allowed, input_error, now_});
  }

  void JudgeInputs() {
    for (const SlotPair& pair : pairs_) {
      if (!AreTensors(pair) || bad_.IsOutputAt(pair.bad) || flow_.IsUnread(call_, pair.bad))
        continue;
      if (bad_.slots[pair.bad].role == Role::kParameter) {
        JudgeParameter(pair);
      } else if (!IsKnown(pair)) {
        JudgeUntracedInput(pair);
      }
    }
  }

  void JudgeParameter(SlotPair pair) {
    const Distance distance = Measure(pair);
    const double error = distance.error();
    const std::string name = good_.StemOf(alignment_.bad.partners[call_]) + good_.PathAt(pair.good);
    const double drift = drift_.AllowanceOfParameter(good_, name, pair.good, error);
    if (IsKnown(pair)) return;
    const double allowed = Calibrated(RoundingOf(EpsilonAt(pair)) + drift, distance, pair);
    Trace& trace = TraceAt(pair.bad) = {.partner = good_.slots[pair.good].value,
                                        .error = static_cast<float>(error)};
    (error <= allowed ? trace.noise : trace.taint) = trace.error;
    if (error <= allowed) return;
    trace.suspicion = OpenSuspicion(pair, distance, allowed, 0);
    suspicions_.Confirm(trace.suspicion, call_);
  }

  // Judges an input that was not already compared as the output of a pair of calls.
  void JudgeUntracedInput(SlotPair pair) {
    const Value& value = bad_.ValueAt(pair.bad);
    const Form& form = bad_.FormAt(pair.bad);
    const bool has_producer = flow_.ProducerAt(pair.bad) != kNone;
    const Distance distance = Measure(pair);
    const double error = distance.error();
    if (error > 0 && !has_producer && flow_.MayMoveUnwritten(call_)) return;
    const Trace before = TraceAt(pair.bad);
    double allowed = 0;
    if (error > 0 && EpsilonAt(pair) > 0) {
      const bool is_gradient = bad_.calls[call_].is_gradient();
      allowed =
          baseline_.Tighten(RoundingOf(EpsilonAt(pair)), pair.good) +
          kGrowth * std::max<double>(before.noise, drift_.NoiseOfUntracedInput(form, is_gradient));
      const bool may_be_state =
          flow_.IsInOptimizer(call_) || bad_.slots[pair.bad].requires_grad.value_or(false);
      if (may_be_state && !has_producer && !is_gradient)
        allowed += drift_.AllowanceAfterUnseenSteps(value, form);
    }
    allowed = Calibrated(allowed, distance, pair);
    Trace& trace = TraceAt(pair.bad) = {.partner = good_.slots[pair.good].value,
                                        .error = static_cast<float>(error)};
    if (error <= allowed) {
      trace.noise = std::max(trace.error, error > 0 ? before.noise : 0);
      return;
    }
    trace.taint = trace.error;
    trace.depth = before.depth;
    trace.suspicion = before.suspicion;
    if (!trace.is_tainted() && !has_producer)
      trace.suspicion = suspicions_.EarliestUnusedSince(now_ - std::min(now_, kRecent));
    // The unrecorded nodes before a gradient may have saved its forward call's result.
    if (!trace.is_tainted() && !has_producer && bad_.calls[call_].is_gradient())
      trace.suspicion = forwards_[bad_.ForwardOf(call_)].suspicion;
    if (trace.is_tainted()) return;
    trace.suspicion = OpenSuspicion(pair, distance, allowed, 0);
    if (flow_.IsInOptimizer(call_) &&
        !IsMadeInSameRegion(alignment_.good, alignment_.bad.partners[call_], pair.good) &&
        !IsMadeInSameRegion(alignment_.bad, call_, pair.bad)) {
      suspicions_.Confirm(trace.suspicion, call_);
    }
  }

  // Returns whether the slot's value was produced in the same region as the call. For the
  // optimizer, that excludes gradient clipping.
  static bool IsMadeInSameRegion(const Side& side, Id call, Id slot) {
    const Id producer = side.flow.ProducerAt(slot);
    return producer != kNone && side.dump.calls[producer].parent == side.dump.calls[call].parent;
  }

  void SummariseInputs(Id call, InputSummary& inputs) {
    inputs.operands.clear();
    inputs = {.operands = std::move(inputs.operands), .taint = {}};
    if (call >= bad_.record_count) return;
    for (const Id slot : bad_.SlotsOf(call)) {
      if (bad_.IsOutputAt(slot) || !bad_.IsTensorAt(slot) || flow_.IsUnread(call, slot)) continue;
      const Trace& trace = TraceAt(slot);
      inputs.operands.push_back({&bad_.ValueAt(slot), &bad_.FormAt(slot), trace.noise});
      inputs.noise = std::max<double>(inputs.noise, trace.noise);
      inputs.error = std::max<double>(inputs.error, trace.error);
      if (!trace.is_tainted())
        inputs.epsilon = std::max(inputs.epsilon, EpsilonOf(bad_.FormAt(slot).element));
      if (trace.suspicion == inputs.taint.suspicion)
        inputs.taint.depth = std::max(inputs.taint.depth, trace.depth);
      if (trace.suspicion >= inputs.taint.suspicion) continue;
      inputs.taint = trace;
      inputs.taint_norm = inputs.operands.back().norm();
    }
  }

  // A gradient also depends on what its forward call saved.
  CallFacts GatherFacts() {
    const Call& call = bad_.calls[call_];
    const Id forward = call.is_gradient() ? call.twin : kNone;
    SummariseInputs(call.phase == Phase::kParameterGradients && forward != kNone
                        ? bad_.calls[forward].twin
                        : call_,
                    inputs_);
    SummariseInputs(forward, forward_inputs_);
    CallFacts facts{.op = flow_.OperatorAt(call_),
                    .is_gradient = call.is_gradient(),
                    .is_module = call.is_module,
                    .inputs = inputs_.operands,
                    .forward_inputs = forward_inputs_.operands,
                    .forward_output = {},
                    .other_noise = 0,
                    .rounding = 0};
    if (call.is_module || facts.op.is_collective || !bad_.is_ours || !good_.is_ours ||
        (call.is_gradient() && forward == kNone)) {
      facts.other_noise = drift_.recent_noise();
    }
    if (forward == kNone) return facts;
    const ForwardState& saved = forwards_[forward];
    if (facts.op.effect != Effect::kMoves && facts.op.effect != Effect::kAdds)
      facts.other_noise = std::max<double>(facts.other_noise, saved.noise);
    if (!inputs_.taint.is_tainted())
      inputs_.taint = {.suspicion = saved.suspicion, .taint = saved.taint};
    for (const Id slot : bad_.SlotsOf(forward)) {
      if (facts.forward_output || !bad_.IsOutputAt(slot) || !bad_.IsTensorAt(slot)) continue;
      facts.forward_output = {&bad_.ValueAt(slot), &bad_.FormAt(slot), 0};
    }
    return facts;
  }

  void JudgeOutputs() {
    CallFacts facts = GatherFacts();
    if (facts.op.allocates) return;
    const auto argument = FindArgumentDifference(
        alignment_, call_, pairs_, RoundingOf(0x1p-24) + kGrowth * drift_.recent_noise());
    SaveForBackward(inputs_.noise, inputs_.taint);
    if (facts.op.is_collective) NoteCollectiveSend();
    // A difference that enters the optimizer is confirmed now, because the learning rate would
    // shrink it until it seemed to be gone.
    if (const Id suspicion = inputs_.taint.suspicion;
        suspicion != kNone && flow_.IsInOptimizer(call_) &&
        bad_.calls[suspicions_.all()[suspicion].call].parent != bad_.calls[call_].parent) {
      suspicions_.Confirm(suspicion, call_);
    }
    opened_here_ = kNone;
    bool gives_numbers = false;
    for (const SlotPair& pair : pairs_) {
      if (!AreTensors(pair) || !bad_.IsOutputAt(pair.bad) || flow_.IsUnwritten(call_, pair.bad))
        continue;
      gives_numbers = true;
      // A module returns its last operator's output, which has already been judged.
      if ((is_module() || flow_.SharesNodeWithInput(call_)) && IsKnown(pair)) {
        UpdateScore(TraceAt(pair.bad), 0);
      } else {
        JudgeOutput(pair, facts, argument);
      }
    }
    if (is_module() && bad_.calls[call_].phase != Phase::kParameterGradients)
      suspicions_.ForgetUnusedSince(begins_[call_]);
    if (gives_numbers) ConsumeInputs();
    if (!gives_numbers && argument) JudgeFusedUpdate(*argument);
    for (const SlotPair& pair : pairs_) {
      if (AreTensors(pair) && bad_.IsOutputAt(pair.bad) && TraceAt(pair.bad).is_tainted())
        PropagateSuspicion(pair.bad);
    }
  }

  void JudgeOutput(SlotPair pair, CallFacts& facts,
                   const std::optional<ArgumentDifference>& argument) {
    const Distance distance = Measure(pair);
    if (distance.kind == Distance::Kind::kUnknown || (distance.error() > 0 && MovesUnwritten()))
      return;
    const Operand output{&bad_.ValueAt(pair.bad), &bad_.FormAt(pair.bad), 0};
    const double error = distance.error();
    Trace trace{.partner = good_.slots[pair.good].value, .error = static_cast<float>(error)};
    facts.rounding =
        baseline_.Tighten(RoundingOf(std::max(inputs_.epsilon, EpsilonAt(pair))), pair.good);
    Tolerance tolerance = ToleranceOf(facts, output);
    if (tolerance.flips > 0 && IsScaled(good_.ValueAt(pair.good), *output.value, *output.form))
      tolerance.allowed -= tolerance.flips;
    const double allowed = Calibrated(tolerance.allowed, distance, pair);
    const bool hides_errors =
        IsMaskLike(*output.value) || (distance.norm > 0 && !output.value->has(Value::kHasSketch) &&
                                      facts.op.effect == Effect::kMoves);
    if (inputs_.taint.is_tainted() && !IsGone(error, allowed, facts, output, tolerance)) {
      trace.suspicion = inputs_.taint.suspicion;
      trace.taint = hides_errors ? std::max(trace.error, inputs_.taint.taint) : trace.error;
      trace.depth = std::min<int>(inputs_.taint.depth + 1, kLongestRewrite);
    } else if (error > allowed && facts.op.is_collective && !argument &&
               distance.kind == Distance::Kind::kNumbers && !strictness_.is_exact) {
      judgement_.received_errors.push_back(
          {call_, error, facts.rounding, tolerance.cancellation,
           Blame(alignment_, {call_, pair, distance, allowed, inputs_.error, now_})});
    } else if (error > allowed ||
               (error > 0 && argument && argument->is_setting && !inputs_.taint.is_tainted())) {
      trace.suspicion = SuspectOutput(pair, distance, allowed, argument && argument->is_setting);
      trace.taint = trace.error;
    }
    const double carried =
        error == 0 && !hides_errors ? 0 : tolerance.inherited * (hides_errors ? 1 : 0.5);
    trace.noise =
        static_cast<float>(trace.is_tainted() ? tolerance.inherited : std::max(error, carried));
    if (!trace.is_tainted()) drift_.Note(*output.form, error, tolerance.cancellation);
    TraceAt(pair.bad) = trace;
    SaveForBackward(trace.noise, trace);
    UpdateScore(trace, allowed);
    judgement_.scores[call_].is_unconfirmed |= distance.is_unconfirmed;
  }

  // A fused optimizer writes the weights in place, so no output shows the effect of its settings.
  void JudgeFusedUpdate(const ArgumentDifference& argument) {
    if (argument.is_setting && flow_.IsInOptimizer(call_))
      suspicions_.Confirm(OpenSuspicion(argument.slots, {}, 0, 0), call_);
  }

  // A call's outputs share one suspicion.
  Id SuspectOutput(SlotPair pair, const Distance& distance, double allowed,
                   bool has_other_setting) {
    if (opened_here_ == kNone && is_module())
      opened_here_ = suspicions_.EarliestUnusedSince(SearchStart());
    if (opened_here_ == kNone) opened_here_ = OpenSuspicion(pair, distance, allowed, inputs_.error);
    // A setting's effect can be smaller than rounding, or stay in the optimizer's state for a later
    // step. Either way it would seem to be gone.
    if (has_other_setting && (distance.error() < 1e-2 || flow_.IsInOptimizer(call_)))
      suspicions_.Confirm(opened_here_, call_);
    return opened_here_;
  }

  // Returns the earliest event whose result an unrecorded operator may have fed into this module's
  // output.
  [[nodiscard]] std::uint32_t SearchStart() const {
    return std::min(begins_[call_],
                    bad_.calls[call_].is_gradient() ? now_ - std::min(now_, 4U) : now_);
  }

  bool MovesUnwritten() {
    return flow_.MayMoveUnwritten(call_) && std::ranges::any_of(pairs_, [&](SlotPair pair) {
             return AreTensors(pair) && !bad_.IsOutputAt(pair.bad) && !IsKnown(pair);
           });
  }

  // Returns whether a suspected error in the inputs is really absent from this output, and not
  // merely diluted.
  [[nodiscard]] bool IsGone(double error, double allowed, const CallFacts& facts,
                            const Operand& output, const Tolerance& tolerance) const {
    if (IsMaskLike(*output.value) && facts.op.name != "logsoftmax")
      return error == 0 && EpsilonOf(output.form->element) <= 0x1p-24 && inputs_.taint.taint > 0.1;
    if (error == 0 || error > allowed) return error == 0;
    double expected = inputs_.taint.taint;
    if (facts.op.effect == Effect::kAdds && inputs_.taint_norm > 0)
      expected *= std::min(1.0, inputs_.taint_norm / output.norm());
    const double floor =
        (facts.rounding / 5 + 3 * std::max(tolerance.inherited, drift_.recent_noise())) *
        tolerance.cancellation;
    return error <= expected / 32 || (error <= expected / 8 && error <= floor);
  }

  void SaveForBackward(double noise, const Trace& taint) {
    ForwardState& state = forwards_[call_];
    state.noise = std::max(state.noise, static_cast<float>(noise));
    if (taint.suspicion >= state.suspicion) return;
    state.suspicion = taint.suspicion;
    state.taint = taint.taint;
  }

  void NoteCollectiveSend() {
    if (!inputs_.operands.empty()) judgement_.sent_noise[call_] = inputs_.noise;
    if (inputs_.taint.is_tainted()) suspicions_.Confirm(inputs_.taint.suspicion, call_);
  }

  void UpdateScore(const Trace& trace, double allowed) {
    using enum Score::State;
    Score& score = judgement_.scores[call_];
    score.state = std::max(score.state, trace.is_tainted() ? kDiffers
                                        : trace.error > 0  ? kRounding
                                                           : kIdentical);
    if (trace.error < score.error) return;
    score.error = trace.error;
    score.allowed = static_cast<float>(allowed);
  }

  void ConsumeInputs() {
    for (const Id slot : bad_.SlotsOf(call_)) {
      if (!bad_.IsOutputAt(slot) && !flow_.IsUnread(call_, slot))
        suspicions_.Consume(bad_.slots[slot].value);
    }
  }

  void PropagateSuspicion(Id slot) {
    const Trace& trace = TraceAt(slot);
    const bool leaves_its_module =
        is_module() && suspicions_.all()[trace.suspicion].time > begins_[call_];
    const bool is_out = IsOutsideModules() && (is_module() || trace.depth >= kLongestRewrite);
    if (leaves_its_module || is_out || bad_.calls[call_].phase == Phase::kParameterGradients)
      suspicions_.Confirm(trace.suspicion, call_);
    suspicions_.AddUnusedResult(bad_.slots[slot].value, trace.suspicion, call_, now_);
  }

  // A call without a partner passes the noise and the suspicions of its inputs to its outputs.
  void PassThrough() {
    if (is_module() && alignment_.bad.shares_apis) return;
    SummariseInputs(call_, inputs_);
    for (const Id slot : bad_.SlotsOf(call_)) {
      if (!bad_.IsOutputAt(slot) || !bad_.IsTensorAt(slot) || TraceAt(slot).partner != kNone)
        continue;
      TraceAt(slot) = inputs_.taint;
      TraceAt(slot).partner = kNone;
      TraceAt(slot).noise = static_cast<float>(inputs_.noise);
      ConsumeInputs();
    }
  }

  void Conclude() {
    std::vector<bool> was_tainted(forwards_.size());
    for (Id call = 0; call < forwards_.size(); ++call)
      was_tainted[call] = forwards_[call].suspicion != kNone;
    suspicions_.ConfirmUnused(was_tainted);
    const Id first = suspicions_.first_confirmed();
    if (first != kNone) judgement_.first = Blame(alignment_, suspicions_.all()[first]);
    if (judgement_.first && judgement_.first->cause == Cause::kParameter)
      drift_.TraceBack(*judgement_.first);
    std::optional<Finding> omission = FindOmission(alignment_);
    if (omission && (!judgement_.first || omission->event < judgement_.first->event))
      judgement_.first = std::move(omission);
    drift_.NoteUnpairedUpdate(FindUnpairedUpdate(alignment_));
    judgement_.baseline_error = baseline_.median();
    for (Id id = 0; id < std::min<std::size_t>(first, suspicions_.all().size()) &&
                    judgement_.rewrites.size() < kMaxRewrites;
         ++id) {
      if (const Id call = suspicions_.all()[id].call; !bad_.calls[call].is_gradient())
        judgement_.rewrites.push_back(bad_.NameOf(call));
    }
  }

  const Alignment& alignment_;
  const Dump& good_;
  const Dump& bad_;
  const InferredFlow& flow_;
  const Strictness& strictness_;
  const Baseline& baseline_;
  Drift& drift_;
  Suspicions suspicions_;
  Judgement judgement_;
  std::vector<Trace> traces_;           // Indexed by value.
  std::vector<ForwardState> forwards_;  // Indexed by call.
  std::vector<std::uint32_t> begins_;   // Holds the event at which each record began.

  std::uint32_t now_ = 0;
  Id call_ = kNone;
  Id opened_here_ = kNone;
  std::vector<SlotPair> pairs_;
  InputSummary inputs_;
  InputSummary forward_inputs_;
};

}  // namespace

Judgement JudgeStep(const Alignment& alignment, const Strictness& strictness,
                    const Baseline& baseline, Drift& drift) {
  return Judge(alignment, strictness, baseline, drift).Run();
}

}  // namespace tensortap::analysis
