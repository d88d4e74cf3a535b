// Works out how fast a trainer is going, from samples of its step number and its count of records.
//
// Threading: one caller at a time.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>

#include "proto/rpc/status.pb.h"

namespace tensortap {

class StepRates {
 public:
  using Time = std::chrono::steady_clock::time_point;

  // Call it at least every second or so, and before Describe.
  void Observe(Time now, std::int64_t step, std::uint64_t records);

  // Fills in the rates, and the time in the current step.
  void Describe(v1::ProcessStatus& status) const;

 private:
  struct Sample {
    Time time;
    std::int64_t step = 0;
    std::uint64_t records = 0;
  };

  Sample latest_;
  std::deque<Sample> samples_;       // These cover the last few seconds.
  std::deque<Sample> step_changes_;  // These are the last few samples that began a new step.
};

}  // namespace tensortap
