#include "daemon/step/step_rates.h"

#include <cstddef>

namespace tensortap {
namespace {

constexpr std::chrono::milliseconds kSampleInterval(250);
constexpr std::chrono::seconds kRateWindow(5);
constexpr std::size_t kStepChanges = 16;

double SecondsBetween(StepRates::Time from, StepRates::Time to) {
  return std::chrono::duration<double>(to - from).count();
}

}  // namespace

void StepRates::Observe(Time now, std::int64_t step, std::uint64_t records) {
  if (step < latest_.step) step_changes_.clear();
  const bool is_new_step = step_changes_.empty() || step != latest_.step;
  latest_ = {.time = now, .step = step, .records = records};
  if (is_new_step) step_changes_.push_back(latest_);
  if (step_changes_.size() > kStepChanges) step_changes_.pop_front();

  if (samples_.empty() || now - samples_.back().time >= kSampleInterval)
    samples_.push_back(latest_);
  while (samples_.size() > 1 && now - samples_[1].time >= kRateWindow) samples_.pop_front();
}

void StepRates::Describe(v1::ProcessStatus& status) const {
  if (samples_.empty()) return;
  if (const double seconds = SecondsBetween(samples_.front().time, latest_.time); seconds > 0) {
    status.set_records_per_second(static_cast<double>(latest_.records - samples_.front().records) /
                                  seconds);
  }
  const Sample& last = step_changes_.back();
  // The first change is skipped, because it may be a jump to the step number of a restored
  // checkpoint.
  const Sample& first = step_changes_[step_changes_.size() > 2 ? 1 : 0];
  status.set_seconds_in_step(SecondsBetween(last.time, latest_.time));
  if (last.step > first.step) {
    status.set_seconds_per_step(SecondsBetween(first.time, last.time) /
                                (static_cast<double>(last.step) - static_cast<double>(first.step)));
  }
}

}  // namespace tensortap
