#include "tools/analysis/judge/judge.h"

#include <algorithm>
#include <cmath>

#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/constants/constants.h"
#include "tools/analysis/judge/parameter_judge.h"
#include "tools/analysis/judge/tensor_judge.h"

namespace tensortap::analysis {
namespace {

// Visits the bad run's calls in the order of execution, and confirms the suspicions that reach
// something that matters.
class Walk {
 public:
  Walk(const Alignment& alignment, const JudgeOptions& options, const Precision& precision,
       const Baseline& baseline, History& history, Judgement& judgement)
      : alignment_(alignment),
        good_(alignment.good.dump),
        bad_(alignment.bad.dump),
        flow_(alignment.bad.flow),
        options_(options),
        history_(history),
        judgement_(judgement),
        tensors_(alignment, precision, options.strictness, baseline, history, judgement),
        parameters_(alignment, precision, options.strictness, baseline, tensors_, history,
                    judgement),
        good_times_(good_.record_count),
        begins_(bad_.record_count) {
    for (std::uint32_t time = 0; time < good_.events.size(); ++time) {
      Times& times = good_times_[good_.events[time].call];
      (good_.events[time].is_end ? times.end : times.begin) = time;
    }
  }

  void Run() {
    for (std::uint32_t time = 0; time < bad_.events.size(); ++time) {
      const auto [call, is_end] = bad_.events[time];
      if (!is_end) begins_[call] = time;
      tensors_.MoveTo(time);
      if (IsComparable(call)) {
        const Times& times = good_times_[alignment_.bad.partners[call]];
        CatchUpWithGoodRun(is_end ? times.end : times.begin);
        Visit(call, is_end);
      }
      tensors_.bad_flow().PassThrough(call, is_end);
    }
    ConfirmUnusedResults();
    parameters_.JudgeAllGradients();
    history_.step = bad_.step;
    history_.errors = tensors_.TakeErrors();
    history_.forward_noise = tensors_.levels().peak(false);
    history_.gradient_noise = tensors_.levels().peak(true);
  }

 private:
  struct Times {
    std::uint32_t begin = 0;
    std::uint32_t end = 0;
  };

  // Returns whether the call has a recorded partner, and describes work of its own.
  [[nodiscard]] bool IsComparable(Id call) const {
    if (!alignment_.IsPaired(call)) return false;
    if (options_.judges_only_model &&
        (flow_.IsInOptimizer(call) || flow_.OperatorAt(call).is_collective ||
         bad_.calls[call].is_state()))
      return false;
    const bool is_repeated =
        flow_.SharesNodeWithInput(call) ||
        alignment_.good.flow.SharesNodeWithInput(alignment_.bad.partners[call]);
    return !is_repeated;
  }

  // The good run's calls that have no partner carry errors too.
  void CatchUpWithGoodRun(std::uint32_t time) {
    for (; good_time_ < time; ++good_time_) {
      const auto [call, is_end] = good_.events[good_time_];
      tensors_.good_flow().PassThrough(call, is_end);
    }
  }

  // A module's backward record begins with the first gradient of its results, but the others may
  // arrive while it runs.
  [[nodiscard]] bool IsKnownAtEnd(Id call, Id slot) const {
    const Call& record = bad_.calls[call];
    if (bad_.IsOutputAt(slot)) return true;
    if (!record.encloses_calls() || !record.is_gradient()) return false;
    if (bad_.EdgesAt(slot).empty()) return slot != record.first_slot;
    return std::ranges::any_of(bad_.EdgesAt(slot), [&](Edge edge) {
      return edge.call < bad_.record_count && bad_.calls[edge.call].end > record.begin;
    });
  }

  void Visit(Id call, bool is_end) {
    const EntryKind kind = EntryKindOf(bad_, call);
    if (kind == EntryKind::kEnvironment || kind == EntryKind::kOptimizer ||
        kind == EntryKind::kStep || (bad_.calls[call].is_state() && is_end))
      return;
    alignment_.PairSlots(call, pairs_);
    if (kind == EntryKind::kParameter) return parameters_.JudgeParameter(call, pairs_);
    if (kind == EntryKind::kBuffer) return parameters_.JudgeBuffer(call, pairs_);
    std::optional<ArgumentDifference> argument;
    if (is_end) {
      const double slack =
          judgement_.limit * std::max(kFloat32Rounding, tensors_.levels().recent());
      argument = FindArgumentDifference(alignment_, call, pairs_, slack);
    }
    bool has_results = false;
    for (const SlotPair pair : pairs_) {
      if (!alignment_.AreTensors(pair) || !tensors_.bad_flow().HoldsValues(call, pair.bad) ||
          (IsKnownAtEnd(call, pair.bad) != is_end && !bad_.calls[call].is_state()))
        continue;
      has_results = true;
      const ErrorTrace& trace = tensors_.Judge(pair, argument);
      if (bad_.calls[call].is_state()) tensors_.bad_flow().UseSourcesOf(pair.bad);
      Follow(call, pair.bad, trace);
    }
    // A fused optimizer writes the weights in place, so no result shows the effect of its settings.
    if (!has_results && argument && argument->is_setting && flow_.IsInOptimizer(call) &&
        !tensors_.has_parameters()) {
      Suspicion& suspicion = judgement_.suspicions[tensors_.Open(argument->slots, {}, 0)];
      suspicion.is_by_argument = true;
      suspicion.reaches = call;
    }
  }

  // Returns whether a suspicion that is in this tensor has reached a result of the step.
  [[nodiscard]] bool IsResult(Id call, Id slot, const Suspicion& suspicion) const {
    if (suspicion.is_provisional) return false;
    const Call& record = bad_.calls[call];
    if (record.is_state()) return EntryKindOf(bad_, call) != EntryKind::kInput;
    if (record.phase == Phase::kParameterGradients || record.phase == Phase::kDebug) return true;
    if (flow_.OperatorAt(call).is_collective) return !bad_.IsOutputAt(slot);
    // A kernel's buffers are not followed any further than the kernel.
    if (record.family == Family::kInductor)
      return suspicion.call == call && suspicion.has_same_code;
    // The learning rate would shrink a difference until it seemed to be gone, and the effect of a
    // setting may stay in the optimizer's state for a later step.
    return flow_.IsInOptimizer(call) &&
           (suspicion.is_by_argument || bad_.calls[suspicion.call].parent != record.parent ||
            (suspicion.call == call && bad_.EdgesAt(slot).empty() && !bad_.IsOutputAt(slot)));
  }

  void Follow(Id call, Id slot, const ErrorTrace& trace) {
    const Call& record = bad_.calls[call];
    if (record.phase == Phase::kParameterGradients) parameters_.NoteComputedGradient(call, slot);
    if (flow_.OperatorAt(call).is_collective && !bad_.IsOutputAt(slot)) {
      double& sent = judgement_.sent_by_call[call];
      sent = std::max<double>(sent, trace.error);
    }
    for (const Share share : trace.shares()) {
      Suspicion& suspicion = judgement_.suspicions[share.suspicion];
      if (suspicion.reaches == kNone && IsResult(call, slot, suspicion)) suspicion.reaches = call;
      if (suspicion.left_module == kNone && record.is_module && bad_.IsOutputAt(slot) &&
          suspicion.time > begins_[call])
        suspicion.left_module = call;
      // Outside every module, a call stands for itself.
      if (suspicion.left_module == kNone && suspicion.has_same_code && suspicion.call != call &&
          !bad_.IsOutputAt(slot) && IsOutsideModules(suspicion.call) &&
          suspicion.excess() >= kBorderline)
        suspicion.left_module = call;
    }
  }

  [[nodiscard]] bool IsOutsideModules(Id call) const {
    Id above = bad_.calls[call].parent;
    while (above != kNone && !bad_.calls[above].is_module) above = bad_.calls[above].parent;
    return above == kNone || !alignment_.bad.shares_modules;
  }

  // A result that no call reads is a result of the step, unless it stays inside a module.
  void ConfirmUnusedResults() {
    for (const auto [call, slot] : tensors_.tainted()) {
      const Call& record = bad_.calls[call];
      if (record.is_state() || tensors_.bad_flow().IsUsed(call, slot) ||
          (!record.is_gradient() && !IsOutsideModules(call)))
        continue;
      for (const Share share : tensors_.TraceAt(slot).shares()) {
        Suspicion& suspicion = judgement_.suspicions[share.suspicion];
        const bool is_faulty_gradient = bad_.calls[suspicion.call].is_gradient() &&
                                        (suspicion.has_same_code || !suspicion.has_vanished);
        if (suspicion.reaches == kNone && !suspicion.is_provisional &&
            (!record.is_gradient() || is_faulty_gradient))
          suspicion.reaches = call;
      }
    }
  }

  const Alignment& alignment_;
  const Dump& good_;
  const Dump& bad_;
  const Flow& flow_;
  const JudgeOptions& options_;
  History& history_;
  Judgement& judgement_;
  TensorJudge tensors_;
  ParameterJudge parameters_;
  std::vector<Times> good_times_;
  std::uint32_t good_time_ = 0;
  std::vector<std::uint32_t>
      begins_;  // Holds the event at which each of the bad run's calls began.
  std::vector<SlotPair> pairs_;
};

// The suspicion stays at the weight's own record unless a call reads the weight.
void SuspectWeights(const Dump& bad, Judgement& judgement) {
  const WeightVerdicts& weights = judgement.weights;
  const WeightVerdict* named = nullptr;
  for (const auto& [fingerprint, weight] : weights.differing) {
    if (weight.is_too_far() && weights.standing_out.value_or(fingerprint) == fingerprint &&
        (named == nullptr || bad.calls[weight.call].begin < bad.calls[named->call].begin))
      named = &weight;
  }
  if (named == nullptr) return;
  judgement.weights_suspicion = 0;
  judgement.suspicions.push_back({.call = named->call,
                                  .slots = named->slots,
                                  .distance = named->distance,
                                  .allowed = named->allowed,
                                  .reaches = named->call});
}

}  // namespace

double LimitFor(double comparisons) {
  const double deviations = std::sqrt(2 * std::log(std::max(comparisons, 1.0) / kFalseAlarmRate));
  return kPredictionSpread * (1 + (kSketchDeviation * deviations));
}

Judgement JudgeStep(const Alignment& alignment, const JudgeOptions& options,
                    const Baseline& baseline, History& history) {
  const Dump& bad = alignment.bad.dump;
  const Precision precision(alignment.good.dump, bad, options.strictness);
  Judgement judgement;
  judgement.scores.resize(bad.record_count);
  judgement.limit = LimitFor(bad.record_count);
  judgement.baseline_error = baseline.median();
  judgement.whole_model_limit = judgement.limit * precision.WholeModelNoise(false, 0);
  judgement.largest_loss_error =
      precision.is_narrow() ? kLargestNarrowLossError : kLargestWideLossError;
  judgement.weights =
      JudgeWeights(alignment, precision, options.strictness, judgement.limit, history);
  SuspectWeights(bad, judgement);
  Walk(alignment, options, precision, baseline, history, judgement).Run();
  return judgement;
}

}  // namespace tensortap::analysis
