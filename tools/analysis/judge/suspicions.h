// A suspicion is a difference that rounding can't explain, at the tensor where it first shows. It
// is followed downstream until it either vanishes or is confirmed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/analysis/align/alignment.h"
#include "tools/analysis/judge/distance.h"

namespace tensortap::analysis {

// Describes a difference that may have come from another rank. It is judged when all are known.
struct Receipt {
  Id call = kNone;             // The collective that delivered it, or else
  std::string parameter = {};  // the parameter whose gradient DDP may have averaged.
  double error = 0;            // The error that a sender must have had to explain it.
};

struct Suspicion {
  // Returns how many times its limit the difference is.
  [[nodiscard]] double excess() const;
  // A difference that doesn't reach the step's results is still a fault if it left its module,
  // unless the runs have different code there and it was seen to vanish.
  [[nodiscard]] bool is_confirmed() const {
    return reaches != kNone ||
           (left_module != kNone && !is_provisional && (has_same_code || !has_vanished));
  }

  Id call = kNone;  // The bad run's call that has the tensor.
  SlotPair slots = {kNone, kNone};
  Distance distance = {};
  double allowed = 0;
  double input_error = 0;
  std::uint32_t time = 0;  // An index into the bad run's events.

  bool has_same_code = false;   // Both runs make the tensor with the same call and arguments.
  bool is_by_argument = false;  // A setting differs, so any difference counts.
  bool is_opaque = false;       // See ErrorTrace.
  // The training state shows better than the calls whether this difference matters.
  bool is_provisional = false;
  bool has_vanished = false;
  Id left_module = kNone;
  Id reaches = kNone;  // The result of the step that it reached first.
  std::optional<Receipt> receipt = {};
};

using Suspicions = std::vector<Suspicion>;

}  // namespace tensortap::analysis
