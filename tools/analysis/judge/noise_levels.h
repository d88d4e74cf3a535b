// Estimates the noise from the runs themselves. A deep model repeats each call site in every layer,
// and noise grows smoothly with depth, so the errors that were accepted so far predict the next.
#pragma once

#include <array>
#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "tools/analysis/flow/flow.h"

namespace tensortap::analysis {

class NoiseLevels {
 public:
  // The flow must outlive the NoiseLevels.
  explicit NoiseLevels(const Flow& flow) : flow_(flow) {}

  // Records an error that was accepted as rounding. `cancellation` is the call's largest gain.
  void Note(Id call, Id slot, double noise, double cancellation);

  // Returns the latest error of this tensor's fellows, which are the tensors in the same place of
  // the same line's calls. If the line is new, it uses the same operator, or else `recent`.
  [[nodiscard]] double OfFellows(Id call, Id slot) const;
  // Returns the error of the latest results, as a maximum that decays.
  [[nodiscard]] double recent() const { return recent_; }
  // Returns the highest that `recent` has been, in the forward or in the backward pass.
  [[nodiscard]] double peak(bool is_gradient) const { return peaks_.at(is_gradient ? 1 : 0); }

 private:
  [[nodiscard]] std::uint64_t OperatorKey(Id call, Id slot) const;
  [[nodiscard]] std::uint64_t LineKey(Id call, Id slot) const;

  const Flow& flow_;
  absl::flat_hash_map<std::uint64_t, float> latest_;
  double recent_ = 0;
  std::array<double, 2> peaks_ = {};
};

}  // namespace tensortap::analysis
