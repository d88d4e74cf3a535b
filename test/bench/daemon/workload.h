// What the daemon's benchmarks share.
#ifndef TENSORTAP_TEST_BENCH_DAEMON_WORKLOAD_H_
#define TENSORTAP_TEST_BENCH_DAEMON_WORKLOAD_H_

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "proto/abi/records.h"
#include "test/daemon/support/fake_trainer.h"

namespace tensortap {

// Ends the process if it doesn't hold.
void Require(bool condition, const char* what);

template <typename Work>
double Seconds(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double Percentile(std::vector<double> values, int percent);

// A model's mix of calls: 2.5 tensors a record, half of them backward, 200 stacks 25 frames deep.
class Workload {
 public:
  // `trainer` must outlive it.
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

#endif  // TENSORTAP_TEST_BENCH_DAEMON_WORKLOAD_H_
