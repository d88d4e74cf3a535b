// Says how much noise to expect in a tensor that comes from code whose calls were not compared.
#pragma once

#include "tools/analysis/judge/error_flow.h"
#include "tools/analysis/judge/history.h"
#include "tools/analysis/judge/noise_levels.h"
#include "tools/analysis/judge/weights.h"

namespace tensortap::analysis {

class UntracedNoise {
 public:
  // The arguments must outlive the UntracedNoise.
  UntracedNoise(const Alignment& alignment, const Precision& precision, const NoiseLevels& levels,
                const Baseline& baseline, const History& history, const WeightVerdicts& weights,
                double limit);

  // Raises the prediction for a tensor that is untraced or opaque.
  void Raise(Id call, SlotPair pair, Prediction& prediction);
  // Returns the noise to expect in a parameter's gradient, wherever it was computed.
  [[nodiscard]] double OfStoredGradient(Id good_slot, bool is_opaque) const;
  // Returns how many times more noise a gradient may have because it is smaller than the others.
  [[nodiscard]] double Faintness(Id good_slot) const;
  // Returns the noise to expect in a gradient that has passed no edge, as the last layer's hasn't.
  [[nodiscard]] double OfSmoothGradient() const;

  // Records a result of the forward pass that was accepted as rounding.
  void NoteForwardResult(const ErrorTrace& trace) { last_distance_ = trace.noise * trace.size; }
  void NoteNewWeight(double error) { weight_noise_ = std::max(weight_noise_, error); }
  // The tensors that a forward call reads between a backward pass and the next model's call are
  // probably gradients.
  void NoteCall(Id call);
  [[nodiscard]] bool MayBeStoredGradient(Id call) const;

  // Returns whether an optimizer's step has begun. The level L1 gives its calls no parent.
  [[nodiscard]] bool is_in_step() const { return is_in_step_; }
  // Returns whether too few calls were compared to follow the noise through the model.
  [[nodiscard]] bool is_sparse() const { return is_sparse_; }

 private:
  [[nodiscard]] double WholeModel(bool is_gradient, double given) const;
  [[nodiscard]] double Calibrated(double noise, Id good_slot) const;
  [[nodiscard]] double DriftOfUnnamedWeight(Id call, SlotPair pair) const;

  const Dump& good_;
  const Side& bad_;
  const Precision& precision_;
  const NoiseLevels& levels_;
  const Baseline& baseline_;
  const History& history_;
  const WeightVerdicts& weights_;
  const double limit_;
  const bool follows_unseen_steps_;
  bool is_sparse_ = false;
  bool is_after_backward_ = false;
  bool has_compared_gradients_ = false;
  bool is_in_step_ = false;
  bool knows_gradients_ = false;
  double typical_gradient_ = 0;  // The root mean square of a typical parameter's gradient.
  double weight_noise_ = 0;
  double last_distance_ = 0;
};

}  // namespace tensortap::analysis
