// Judges what an optimizer's step did to each parameter, and the buffers beside them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/judge/tensor_judge.h"

namespace tensortap::analysis {

class ParameterJudge {
 public:
  // The arguments must outlive the ParameterJudge.
  ParameterJudge(const Alignment& alignment, const Precision& precision,
                 const Strictness& strictness, const Baseline& baseline, TensorJudge& tensors,
                 History& history, Judgement& judgement);

  // Records the error of a gradient as the backward pass computed it.
  void NoteComputedGradient(Id call, Id slot);
  // `entry` must be the tensor judge's current call, and `pairs` are its slots.
  void JudgeParameter(Id entry, std::span<const SlotPair> pairs);
  void JudgeBuffer(Id entry, std::span<const SlotPair> pairs);
  // Judges the step's gradients together. Call it after the last entry.
  void JudgeAllGradients();

 private:
  struct MatrixGradient {
    Id entry;
    SlotPair slots;
    double error;
  };

  [[nodiscard]] double Limit(double expected) const;
  // These return the tensor's error.
  double JudgeGradient(Id entry, SlotPair pair);
  double JudgeState(Id entry, SlotPair pair, double gradient_error);
  void JudgeUpdate(Id entry, SlotPair update, SlotPair new_weight, double noise);
  void Report(Id entry, SlotPair pair, const Distance& distance, double allowed, Id traced_slot);
  bool JudgeLeastGradient();
  void JudgeLargestGradient();
  void Suspect(const MatrixGradient& gradient, double allowed);

  const Alignment& alignment_;
  const Dump& good_;
  const Dump& bad_;
  const TrainingState& state_;
  const Precision& precision_;
  const Strictness& strictness_;
  const Baseline& baseline_;
  TensorJudge& tensors_;
  History& history_;
  Judgement& judgement_;
  const bool follows_unseen_steps_;
  const bool has_other_ranks_;
  std::vector<MatrixGradient> matrix_gradients_;
  absl::flat_hash_map<std::string, double> computed_errors_;  // The key is the parameter's name.
};

}  // namespace tensortap::analysis
