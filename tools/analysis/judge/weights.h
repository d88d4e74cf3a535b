// Measures how far apart the runs' weights are as a step begins, and whether the rounding of the
// earlier steps explains that.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "tools/analysis/judge/distance.h"
#include "tools/analysis/judge/history.h"
#include "tools/analysis/judge/precision.h"

namespace tensortap::analysis {

struct WeightVerdict {
  std::string name;
  Id call = kNone;  // The bad run's entry or module that describes the weight.
  SlotPair slots = {kNone, kNone};
  Distance distance = {};
  double allowed = 0;
  double drift = 0;  // The distance, in units of the weight's own update.

  [[nodiscard]] bool is_too_far() const { return distance.error() > allowed; }
};

struct WeightVerdicts {
  // This has the weights that differ at all. The key is the fingerprint.
  absl::flat_hash_map<std::uint64_t, WeightVerdict> differing;
  std::uint64_t count = 0;
  std::uint64_t too_far = 0;
  std::optional<std::uint64_t> standing_out;  // The fingerprint of the one that stands out, if any.
  double error = 0;                           // The error of all the weights together.
  double noise = 0;                           // The same, for those that are not too far apart.
  double largest_noise = 0;                   // The largest error of one such matrix.
};

// `limit` is the factor by which an error may exceed the expected one.
WeightVerdicts JudgeWeights(const Alignment& alignment, const Precision& precision,
                            const Strictness& strictness, double limit, History& history);

// Returns the name of a module's parameter, such as "fc.weight".
std::string ParameterNameAt(const Dump& dump, Id call, Id slot);

}  // namespace tensortap::analysis
