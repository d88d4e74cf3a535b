#include <catch2/catch_test_macros.hpp>
#include <cstdint>
#include <functional>
#include <random>
#include <vector>

#include "daemon/calls/anomaly_watch.h"

namespace tensortap {
namespace {

using Cause = v1::FlightCause;
using Steps = std::vector<std::int64_t>;

class Job {
 public:
  // Returns the steps that trigger the watch. `step` returns each step's gradient norm.
  Steps Run(std::int64_t steps, const std::function<double(std::int64_t)>& step) {
    Steps alarms;
    for (std::int64_t number = 0; number < steps; ++number) {
      watch.BeginStep(number);
      v1::StepSummary summary;
      summary.set_gradient_norm(step(number));
      watch.EndStep(summary, 10);
      if (const auto anomaly = watch.Take()) alarms.push_back(anomaly->step);
    }
    return alarms;
  }

  void Call(std::uint32_t site, Direction direction, const ValueFindings& findings,
            bool was_given = false) {
    watch.Observe({.findings = findings,
                   .quoted_name = "\"call\"",
                   .name = site,
                   .stack = 0,
                   .direction = direction,
                   .is_module = false,
                   .was_given_non_finite = was_given});
  }

  AnomalyWatch watch;
};

ValueFindings Infinity(bool is_positive) {
  ValueFindings findings;
  findings.has_non_finite = true;
  findings.has_positive_infinity = is_positive;
  return findings;
}

ValueFindings Nan() {
  ValueFindings findings = Infinity(false);
  findings.has_nan = true;
  return findings;
}

TEST_CASE("A NaN that stays is one event, and one that comes back much later is another") {
  Job dead;
  const auto dying = [&](std::int64_t step) {
    if (step < 7) return 1.0;
    const std::uint32_t first = step == 7 ? 5 : 1;
    for (std::uint32_t site = first; site < 10; ++site) {
      dead.Call(site, Direction::kForward, Nan());
    }
    return 1.0;
  };
  CHECK(dead.Run(5000, dying) == Steps{7});

  Job rare;
  CHECK(rare.Run(5000, [&](std::int64_t step) {
    if (step == 7 || step == 500 || step == 4000) rare.Call(1, Direction::kForward, Nan());
    return 1.0;
  }) == Steps{7, 4000});
}

TEST_CASE("A routine NaN hides none elsewhere") {
  Job job;
  CHECK(job.Run(10, [&](std::int64_t step) {
    job.Call(1, Direction::kForward, Nan());
    if (step == 3) job.Call(2, Direction::kForward, Nan());
    return 1.0;
  }) == Steps{0, 3});
}

TEST_CASE("A mask is routine wherever it travels, and a logarithm of zero is not") {
  Job job;
  CHECK(job.Run(50, [&](std::int64_t step) {
    job.Call(1, Direction::kForward, Infinity(false));
    job.Call(100 + step, Direction::kForward, Infinity(false), /*was_given=*/true);
    if (step == 20 || step == 30) job.Call(2, Direction::kForward, Infinity(false));
    return 1.0;
  }) == Steps{20});
}

TEST_CASE("A scaler's overflows are routine until they never end") {
  Job job;
  ValueFindings half;
  half.has_scaled_type = true;
  CHECK(job.Run(9000, [&](std::int64_t step) {
    job.Call(1, Direction::kBackward, half);
    if (step < 16 || step % 2000 == 0 || step > 8500) {
      job.Call(2 + step, Direction::kBackward, Nan());
      job.Call(2 + step, Direction::kForward, Nan(), /*was_given=*/true);
    }
    return 1.0;
  }) == Steps{8570});
}

TEST_CASE("An event that gets worse is reported again, and another rank's is not") {
  Job job;
  CHECK(job.Run(30, [&](std::int64_t step) {
    if (step == 11) job.Call(1, Direction::kForward, Nan());
    if (step == 20) job.watch.Expect(Cause::KIND_NAN);
    if (step == 21) job.Call(2, Direction::kForward, Nan());
    return step == 10 ? 50.0 : 1.0;
  }) == Steps{10, 11});
}

TEST_CASE("Noisy norms are no spike") {
  std::mt19937 random(1);
  std::lognormal_distribution<double> norm(0, 0.4);
  CHECK(Job().Run(100'000, [&](std::int64_t step) { return step == 777 ? 40 : norm(random); }) ==
        Steps{777});
}

}  // namespace
}  // namespace tensortap
