#include "tools/analysis/compare/suspicions.h"

#include <algorithm>

namespace tensortap::analysis {

Id Suspicions::Open(const Suspicion& suspicion) {
  all_.push_back(suspicion);
  return static_cast<Id>(all_.size() - 1);
}

void Suspicions::Confirm(Id suspicion, Id at_call) {
  if (all_[suspicion].reaches == kNone) all_[suspicion].reaches = at_call;
  first_confirmed_ = std::min(first_confirmed_, suspicion);
}

void Suspicions::AddUnusedResult(Id value, Id suspicion, Id producer, std::uint32_t time) {
  unused_.insert(value);
  results_.push_back({value, suspicion, producer, time});
}

Id Suspicions::EarliestUnusedSince(std::uint32_t time) const {
  Id earliest = kNone;
  for (const UnusedResult& result : std::views::reverse(results_)) {
    if (result.time < time) break;
    if (unused_.contains(result.value)) earliest = std::min(earliest, result.suspicion);
  }
  return earliest;
}

void Suspicions::ForgetUnusedSince(std::uint32_t time) {
  for (; !results_.empty() && results_.back().time >= time; results_.pop_back())
    unused_.erase(results_.back().value);
}

void Suspicions::ConfirmUnused(const std::vector<bool>& is_excused) {
  for (const UnusedResult& result : results_) {
    const bool is_gradient = bad_.calls[result.producer].is_gradient();
    const bool is_of_a_rewrite =
        is_gradient && (is_excused[bad_.ForwardOf(result.producer)] ||
                        is_excused[bad_.ForwardOf(all_[result.suspicion].call)]);
    if (unused_.contains(result.value) && !is_of_a_rewrite)
      Confirm(result.suspicion, result.producer);
  }
}

}  // namespace tensortap::analysis
