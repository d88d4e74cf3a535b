// Holds what the judge remembers of one rank's earlier steps.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/hash/hash.h"
#include "tools/analysis/align/alignment.h"

namespace tensortap::analysis {

// Identifies a pair of tensors by statistics that are exact in any layout and on any device.
inline std::uint64_t FingerprintOf(const Alignment& alignment, SlotPair pair) {
  const Value& good = alignment.good.dump.ValueAt(pair.good);
  const Value& bad = alignment.bad.dump.ValueAt(pair.bad);
  return absl::HashOf(good.max, good.min, good.zeros, bad.max, bad.min, bad.zeros,
                      alignment.bad.dump.FormAt(pair.bad).elements);
}

struct History {
  struct Weight {
    Value value;      // The good run's weight, as its module read it.
    double distance;  // The absolute distance between the runs' weights.
    std::int64_t step;
  };

  // Returns the number of steps before `next` that were not compared.
  [[nodiscard]] std::int64_t StepsUnseenBefore(std::int64_t next) const {
    return std::max<std::int64_t>(0, next - step.value_or(-1) - 1);
  }

  std::optional<std::int64_t> step;  // The latest step that was compared.
  double forward_noise = 0;
  double gradient_noise = 0;
  // Maps the fingerprint of each tensor that differed in that step to its error, since the next
  // step may read it again.
  absl::flat_hash_map<std::uint64_t, float> errors;
  absl::flat_hash_map<std::string, Weight> weights;
  // The key is a parameter's name, followed by the key of its state in the optimizer.
  absl::flat_hash_map<std::string, float> state_errors;
};

}  // namespace tensortap::analysis
