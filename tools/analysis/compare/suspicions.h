// Follows each difference that rounding can't explain, until it is gone again or has got out.
#ifndef TENSORTAP_TOOLS_ANALYSIS_COMPARE_SUSPICIONS_H_
#define TENSORTAP_TOOLS_ANALYSIS_COMPARE_SUSPICIONS_H_

#include <cstdint>
#include <vector>

#include "tools/analysis/compare/alignment.h"
#include "tools/analysis/compare/distance.h"

namespace tensortap::analysis {

struct Suspicion {
  Id call;  // Of the bad run, where it was first seen.
  SlotPair slots;
  Distance distance;
  double allowed = 0;
  double input_error = 0;
  std::uint32_t time = 0;  // An index into the bad run's events.
  Id reaches = kNone;      // The call that confirmed it.
};

// What is known of one of the bad run's values.
struct Trace {
  [[nodiscard]] bool is_tainted() const { return suspicion != kNone; }

  Id partner = kNone;  // The good run's value that it was last measured against.
  Id suspicion = kNone;
  float error = 0;
  float noise = 0;         // The rounding error that it may hold, which can be more than shows.
  float taint = 0;         // The same for the suspected error.
  std::uint8_t depth = 0;  // How many calls the suspicion has passed through.
};

class Suspicions {
 public:
  explicit Suspicions(const Dump& bad) : bad_(bad) {}

  Id Open(const Suspicion& suspicion);
  void Confirm(Id suspicion, Id at_call);

  // A tainted result is loose until a call turns it into another.
  void AddUnusedResult(Id value, Id suspicion, Id producer, std::uint32_t time);
  void Consume(Id value) { unused_.erase(value); }
  // The earliest suspicion with a result that has been loose since then, or kNone.
  [[nodiscard]] Id EarliestUnusedSince(std::uint32_t time) const;
  // What a module left behind is no concern of its callers, unless they use it.
  void ForgetUnusedSince(std::uint32_t time);
  // At the step's end, what is still loose is one of its results.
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
  std::vector<UnusedResult> results_;  // By time.
  absl::flat_hash_set<Id> unused_;
};

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_COMPARE_SUSPICIONS_H_
