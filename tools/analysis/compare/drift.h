// Tracks the rounding error that a rank has built up, within a step and from its earlier steps.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "common/formats/dump/reader/dump.h"
#include "tools/analysis/compare/finding.h"

namespace tensortap::analysis {

class Drift {
 public:
  void BeginStep(std::int64_t step);

  // Records the error of a result that was accepted as rounding.
  void Note(const Form& form, double noise, double cancellation);
  // Returns the relative error of recent results, as a maximum that decays.
  [[nodiscard]] double recent_noise() const { return recent_noise_; }

  // Returns the error to expect in a tensor that no recorded call produced.
  [[nodiscard]] double NoiseOfUntracedInput(const Form& form, bool is_gradient) const;
  // Returns how far a parameter may have drifted, and remembers the parameter for the next step.
  double AllowanceOfParameter(const Dump& good, std::string_view name, Id slot, double error);
  // Returns the drift to allow if the steps before this one were not recorded, and otherwise 0.
  [[nodiscard]] double AllowanceAfterUnseenSteps(const Value& value, const Form& form) const;

  // Records the step's first optimizer call that only one run makes, if there is one.
  void NoteUnpairedUpdate(std::optional<Finding> update) { unpaired_update_ = std::move(update); }
  // Rewrites a finding about a parameter so that it points to the updates before this step.
  void TraceBack(Finding& finding) const;

 private:
  struct Parameter {
    Value value;
    double error;
    double allowance;
    std::int64_t step;
  };

  std::optional<std::int64_t> step_;
  std::optional<Finding> unpaired_update_;
  bool follows_unseen_steps_ = false;
  double recent_noise_ = 0;
  double peak_ = 0;
  double last_peak_ = 0;
  // The largest update per element among this step's parameters so far.
  double largest_update_ = 0;
  absl::flat_hash_map<double, double> noise_by_size_;
  absl::flat_hash_map<std::string, Parameter> parameters_;
};

}  // namespace tensortap::analysis
