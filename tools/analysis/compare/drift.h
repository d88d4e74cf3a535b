// What one rank's earlier steps say about the rounding error that this step may start with.
#ifndef TENSORTAP_TOOLS_ANALYSIS_COMPARE_DRIFT_H_
#define TENSORTAP_TOOLS_ANALYSIS_COMPARE_DRIFT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "common/formats/dump/reader/dump.h"
#include "tools/analysis/compare/finding.h"

namespace tensortap::analysis {

class Drift {
 public:
  void BeginStep(std::int64_t step);

  // For a result that was accepted.
  void Note(const Form& form, double noise, double cancellation);
  // The recent results' noise.
  [[nodiscard]] double recent_noise() const { return recent_noise_; }

  // What may be expected of a tensor that no recorded call gave.
  [[nodiscard]] double NoiseOfUntracedInput(const Form& form, bool is_gradient) const;
  // How far a parameter may have drifted. It remembers the parameter for the next step.
  double AllowanceOfParameter(const Dump& good, Id call, Id slot, double error);
  // The same for one that has no name, or no past in the dump.
  [[nodiscard]] double AllowanceAfterUnseenSteps(const Value& value, const Form& form) const;

  // The step's first update that only one run makes, if any.
  void NoteUnpairedUpdate(std::optional<Finding> update) { unpaired_update_ = std::move(update); }
  // Points a finding about a parameter at the updates before this step.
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
  double largest_update_ = 0;  // Per element, among this step's parameters so far.
  absl::flat_hash_map<double, double> noise_by_size_;
  absl::flat_hash_map<std::string, Parameter> parameters_;
};

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_COMPARE_DRIFT_H_
