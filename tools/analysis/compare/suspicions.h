// A suspicion is a difference that rounding can't explain. It is followed until it either
// disappears or is confirmed, by reaching something that matters, such as a module's output.
#pragma once

#include <cstdint>
#include <vector>

#include "tools/analysis/compare/alignment.h"
#include "tools/analysis/compare/distance.h"

namespace tensortap::analysis {

struct Suspicion {
  Id call;  // The bad run's call in which the difference was first seen.
  SlotPair slots;
  Distance distance;
  double allowed = 0;
  double input_error = 0;
  std::uint32_t time = 0;  // An index into the bad run's events.
  Id reaches = kNone;      // The call that confirmed it.
};

// Holds what is known about the error in one of the bad run's values. A value is tainted if it
// carries a suspicion.
struct Trace {
  [[nodiscard]] bool is_tainted() const { return suspicion != kNone; }

  Id partner = kNone;  // The good run's value that it was last measured against.
  Id suspicion = kNone;
  float error = 0;
  float noise = 0;         // The rounding error that the value may hold, which can exceed `error`.
  float taint = 0;         // The suspected error that the value may hold.
  std::uint8_t depth = 0;  // The number of calls that the suspicion has passed through.
};

class Suspicions {
 public:
  explicit Suspicions(const Dump& bad) : bad_(bad) {}

  Id Open(const Suspicion& suspicion);
  void Confirm(Id suspicion, Id at_call);

  // Records a tainted result, which counts as unused until Consume is called for it.
  void AddUnusedResult(Id value, Id suspicion, Id producer, std::uint32_t time);
  void Consume(Id value) { unused_.erase(value); }
  // Returns the earliest suspicion among the unused results produced since `time`, or kNone.
  [[nodiscard]] Id EarliestUnusedSince(std::uint32_t time) const;
  // Forgets the unused results inside a module that has ended. They matter only if a later call
  // uses them.
  void ForgetUnusedSince(std::uint32_t time);
  // Confirms the suspicion of each result that is still unused at the end of the step, because that
  // is a result of the step. Gradients of the forward calls in `is_excused` are skipped.
  void ConfirmUnused(const std::vector<bool>& is_excused);

  [[nodiscard]] const std::vector<Suspicion>& all() const { return all_; }
  [[nodiscard]] Id first_confirmed() const { return first_confirmed_; }

 private:
  struct UnusedResult {
    Id value;
    Id suspicion;
    Id producer;
    std::uint32_t time;
  };

  const Dump& bad_;
  std::vector<Suspicion> all_;
  Id first_confirmed_ = kNone;
  std::vector<UnusedResult> results_;  // They are in the order of time.
  absl::flat_hash_set<Id> unused_;
};

}  // namespace tensortap::analysis
