// Judges one rank's step. It measures the error of each pair of tensors in the order of execution,
// opens a suspicion wherever a call adds more error than it should, and follows each suspicion to
// the step's results. docs/internals/judge.md explains the method.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/analysis/align/alignment.h"
#include "tools/analysis/judge/baseline.h"
#include "tools/analysis/judge/history.h"
#include "tools/analysis/judge/precision.h"
#include "tools/analysis/judge/suspicions.h"
#include "tools/analysis/judge/weights.h"

namespace tensortap::analysis {

// Describes the output of a call that has the largest error.
struct Score {
  enum class State : std::uint8_t { kUncompared, kIdentical, kRounding, kDiffers };

  float error = 0;
  float allowed = 0;
  State state = State::kUncompared;
  bool is_unconfirmed = false;  // See Distance::is_unconfirmed.
};

// Holds the error of one of a call's tensors, beside its limit.
struct CallError {
  Id call = kNone;
  double error = 0;
  double allowed = 1;
};

struct Judgement {
  std::vector<Score> scores;  // Indexed by the bad run's record.
  Suspicions suspicions;
  WeightVerdicts weights;
  Id weights_suspicion = kNone;  // All the weights that are too far apart share this one.
  // Noise made these calls choose differently. Each error is the most that the other choices can
  // change a tensor that has one row for each.
  std::vector<CallError> near_ties;
  // These are the entries of the parameters whose gradients differ by more than rounding explains.
  std::vector<CallError> differing_gradients;
  CallError closest;  // Of the tensors that were accepted, this one came closest to its limit.
  CallError closest_opaque;  // The same, for the results of regions whose inside was not compared.
  // These hold the error of what this rank gave to each collective, and of its own gradients.
  absl::flat_hash_map<Id, double> sent_by_call;
  absl::flat_hash_map<std::string, double> sent_by_parameter;
  double limit = 0;               // An error may be this many times the expected one.
  double baseline_error = 0;      // The median error between the two good runs, if there are two.
  double whole_model_limit = 0;   // The limit for a result of calls that were not compared.
  double largest_loss_error = 0;  // No agreement is claimed if the loss differs by more.
};

struct JudgeOptions {
  Strictness strictness;
  // True if the runs split their work differently. Their optimizers' and collectives' calls then
  // have nothing in common, and the training state is judged apart from the calls.
  bool judges_only_model = false;
};

// Reads `history`, and leaves it ready for the next step.
Judgement JudgeStep(const Alignment& alignment, const JudgeOptions& options,
                    const Baseline& baseline, History& history);

// Returns the factor by which an error may exceed the expected one, in a step that makes this many
// comparisons.
double LimitFor(double comparisons);

}  // namespace tensortap::analysis
