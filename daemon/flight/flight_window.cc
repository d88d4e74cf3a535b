#include "daemon/flight/flight_window.h"

#include <algorithm>
#include <utility>

namespace tensortap {
namespace {

// The manifest and the files' headers take about this much.
constexpr std::uint64_t kBytesBeyondJournal = 2048;

std::uint64_t BytesOf(const FlightWindow::Step& step) {
  return step.recorder == nullptr ? 0 : step.recorder->output().journal().memory_bytes();
}

}  // namespace

std::string FlightWindow::Trim(const v1::Config::Flight& limits, std::uint64_t open_bytes) {
  std::string spare;
  std::uint64_t bytes = bytes_held() + open_bytes;
  // While no step is open, the newest step stays whatever its size.
  while (steps_.size() > (open_bytes == 0 ? 1U : 0U) &&
         (steps_.size() > limits.steps() || bytes > limits.max_bytes())) {
    const Step& oldest = steps_.front();
    bytes -= BytesOf(oldest);
    if (oldest.recorder != nullptr) spare = oldest.recorder->output().journal().TakeBuffer();
    steps_.pop_front();
  }
  return spare;
}

std::size_t FlightWindow::CountFitting(std::uint64_t room, std::size_t more) const {
  std::size_t count = 0;
  std::uint64_t total = 0;
  std::uint64_t largest = 0;
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step, ++count) {
    if (step->recorder == nullptr) continue;
    const std::uint64_t bytes = step->recorder->output().journal().size() + kBytesBeyondJournal;
    total += bytes;
    largest = std::max(largest, bytes);
    if (total + (more * largest) > room) break;
  }
  return count;
}

std::uint32_t FlightWindow::steps_held() const {
  return static_cast<std::uint32_t>(
      std::ranges::count_if(steps_, [](const Step& step) { return step.recorder != nullptr; }));
}

std::uint64_t FlightWindow::bytes_held() const {
  std::uint64_t bytes = 0;
  for (const Step& step : steps_) bytes += BytesOf(step);
  return bytes;
}

std::optional<double> HangWatch::Check(Clock::time_point now, std::uint64_t progress,
                                       double hang_seconds) {
  const double pause = std::chrono::duration<double>(now - last_change_.value_or(now)).count();
  if (std::exchange(progress_, progress) != progress || !last_change_) {
    longest_pause_ = std::max(longest_pause_, pause);
    last_change_ = now;
    has_reported_ = false;
    return std::nullopt;
  }
  if (has_reported_ || hang_seconds <= 0 || pause <= std::max(hang_seconds, 2 * longest_pause_)) {
    return std::nullopt;
  }
  has_reported_ = true;
  return pause;
}

}  // namespace tensortap
