// The last steps of one process under the task flight, held in memory until they are wanted.
//
// Threading: one caller at a time.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <ranges>
#include <string>

#include "daemon/dump/step_recorder.h"
#include "proto/config.pb.h"

namespace tensortap {

class FlightWindow {
 public:
  struct Step {
    std::int64_t number;
    std::int32_t rank;
    std::unique_ptr<StepRecorder> recorder = {};  // It is null once the step is on disk.
  };

  void Add(Step step) { steps_.push_back(std::move(step)); }

  // Drops the oldest steps until the rest fit the limits beside an open step of `open_bytes`. It
  // returns a dropped step's buffer for the next journal to reuse, or an empty string.
  std::string Trim(const v1::Config::Flight& limits, std::uint64_t open_bytes);

  // Returns the newest `count` steps, the oldest of them first. `count` must not exceed size().
  auto Newest(std::size_t count) { return std::views::drop(steps_, steps_.size() - count); }
  [[nodiscard]] std::size_t size() const { return steps_.size(); }
  // Returns how many of the newest steps would fit in `room` bytes of files, if `more` further
  // steps as large as the largest must fit too.
  [[nodiscard]] std::size_t CountFitting(std::uint64_t room, std::size_t more) const;

  [[nodiscard]] std::uint32_t steps_held() const;
  [[nodiscard]] std::uint64_t bytes_held() const;

 private:
  std::deque<Step> steps_;
};

// Tells a hang from the pauses that a job makes, as for checkpoints.
class HangWatch {
 public:
  using Clock = std::chrono::steady_clock;

  // `progress` is any number that changes while the process works. When it has stood still for too
  // long, this returns the length of the pause in seconds, once for each pause.
  std::optional<double> Check(Clock::time_point now, std::uint64_t progress, double hang_seconds);

  // Notes that another rank has reported the present pause, so that this one doesn't.
  void Expect() { has_reported_ = true; }

 private:
  std::optional<Clock::time_point> last_change_;
  std::uint64_t progress_ = 0;
  double longest_pause_ = 0;
  bool has_reported_ = false;
};

}  // namespace tensortap
