// What the daemon's benchmarks share.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "proto/abi/records.h"
#include "test/daemon/support/fake_trainer.h"

namespace tensortap {

// Ends the process unless the condition holds.
void Require(bool condition, const char* what);

template <typename Work>
double Seconds(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double Percentile(std::vector<double> values, int percent);

// Sends calls like a real model's. A record has 2.5 tensors on average, half of the records are
// backward, and there are 200 stacks of 25 frames.
class Workload {
 public:
  // `trainer` must outlive the workload.
  explicit Workload(FakeTrainer& trainer);

  void StartStep();
  void SendRecord();

 private:
  struct Site {
    CallRecord call;
    std::string at_entry;
    std::string at_exit;
  };

  FakeTrainer& trainer_;
  std::vector<Site> sites_;
  std::int64_t step_ = 0;
  std::uint64_t sent_in_step_ = 0;
};

}  // namespace tensortap
