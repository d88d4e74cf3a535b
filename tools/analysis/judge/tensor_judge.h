// Judges one pair of tensors at a time. It holds the measured error against the predicted one, and
// decides what becomes of each suspicion that has reached the tensor.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tools/analysis/judge/arguments.h"
#include "tools/analysis/judge/error_flow.h"
#include "tools/analysis/judge/judge.h"
#include "tools/analysis/judge/noise_levels.h"
#include "tools/analysis/judge/untraced_noise.h"

namespace tensortap::analysis {

class TensorJudge {
 public:
  // The arguments must outlive the TensorJudge. `judgement` must have its limit and its weights.
  TensorJudge(const Alignment& alignment, const Precision& precision, const Strictness& strictness,
              const Baseline& baseline, const History& history, Judgement& judgement);

  // Says which of the bad run's events the next tensors belong to.
  void MoveTo(std::uint32_t time);
  // Gives both tensors their trace, and returns it. `argument` is what differs in the call.
  const ErrorTrace& Judge(SlotPair pair, const std::optional<ArgumentDifference>& argument = {});
  // Records a pair that the caller has judged, so that later readers accept its error.
  void Accept(SlotPair pair, const Distance& distance, double allowed);
  // Opens a suspicion about the current call's tensor.
  Id Open(SlotPair pair, const Distance& distance, double allowed);
  // Notes an accepted error, in case it is the one that comes closest to its limit.
  void NoteMargin(double error, double allowed, bool is_opaque);

  [[nodiscard]] Distance Measure(SlotPair pair) const;
  [[nodiscard]] const ErrorTrace& TraceAt(Id bad_slot) const;
  // Returns the first suspicion that has been confirmed so far, or kNone.
  [[nodiscard]] Id FirstConfirmed() const;

  // Describes a result of the bad run that carries a suspicion.
  struct TaintedResult {
    Id call;
    Id slot;
  };

  [[nodiscard]] const std::vector<TaintedResult>& tainted() const { return tainted_; }
  [[nodiscard]] ErrorFlow& good_flow() { return good_flow_; }
  [[nodiscard]] ErrorFlow& bad_flow() { return bad_flow_; }
  [[nodiscard]] const NoiseLevels& levels() const { return levels_; }
  [[nodiscard]] UntracedNoise& untraced() { return untraced_; }
  [[nodiscard]] bool has_parameters() const { return has_parameters_; }
  // Returns the errors for History::errors.
  absl::flat_hash_map<std::uint64_t, float> TakeErrors() { return std::move(errors_); }

 private:
  // Holds what is known about the tensor that is being judged.
  struct Case {
    SlotPair pair;
    const std::optional<ArgumentDifference>& argument;
    Distance distance;
    Prediction prediction = {};
    double allowed = 0;        // The limit, given the errors that the operands really have.
    double allowed_noise = 0;  // The limit if the operands had nothing but rounding.
  };

  bool ReuseTrace(SlotPair pair);
  bool JudgeAsEarlierResult(const Case& each);
  void Predict(Case& each, bool asks_both_runs);
  void RaiseToMeasuredNoise(Case& each) const;
  void WithdrawExcuses(Case& each) const;
  void SetLimits(Case& each) const;
  void AdoptSuspicion(Case& each);
  void InheritUnusedResults(ErrorTrace& trace) const;
  [[nodiscard]] bool HaveSameSources(SlotPair pair) const;
  [[nodiscard]] bool HasSameCode(const Case& each) const;
  ErrorTrace JudgeSizeless(Case& each);
  ErrorTrace JudgeNumbers(Case& each);
  bool KeepSurvivors(const Case& each, ErrorTrace& trace);
  Id OpenFor(const Case& each);
  void Store(const Case& each, const ErrorTrace& trace);
  void Link(SlotPair pair, Id trace);
  void UpdateScore(Id bad_slot, const ErrorTrace& trace, double allowed);

  const Alignment& alignment_;
  const Dump& good_;
  const Dump& bad_;
  const Precision& precision_;
  const Strictness& strictness_;
  const Baseline& baseline_;
  const History& history_;
  Judgement& judgement_;
  Traces traces_ = FirstTraces();
  ErrorFlow good_flow_;
  ErrorFlow bad_flow_;
  NoiseLevels levels_;
  UntracedNoise untraced_;
  bool has_parameters_ = false;

  struct Measured {
    Id good_value = kNone;
    Id trace = kNone;
  };

  std::vector<Measured> measured_;  // Indexed by the bad run's value.
  absl::flat_hash_map<std::uint64_t, float> errors_;
  std::vector<TaintedResult> tainted_;
  std::uint32_t now_ = 0;
  Id call_ = kNone;
};

}  // namespace tensortap::analysis
