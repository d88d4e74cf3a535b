#include "daemon/step/status_board.h"

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace tensortap {

void StatusBoard::Update(const std::function<void(v1::ProcessStatus&)>& change) {
  const std::lock_guard lock(mutex_);
  change(status_);
  Refresh();
}

void StatusBoard::AddToHistory(const v1::StepSummary& summary) {
  const std::lock_guard lock(mutex_);
  if (history_.size() == kMaxHistory) history_.pop_front();
  history_.push_back(summary);
}

void StatusBoard::CountWrittenStep(bool is_complete, const std::string& dump_path) {
  constexpr int kMaxPaths = 8;
  const std::lock_guard lock(mutex_);
  if (status_.recorded_paths_size() < kMaxPaths &&
      std::ranges::count(status_.recorded_paths(), dump_path) == 0) {
    status_.add_recorded_paths(dump_path);
  }
  status_.set_steps_recorded(status_.steps_recorded() + 1);
  if (!is_complete) status_.set_steps_incomplete(status_.steps_incomplete() + 1);
}

v1::ProcessStatus StatusBoard::ReadWithoutRates() {
  const std::lock_guard lock(mutex_);
  return status_;
}

v1::ProcessStatus StatusBoard::Read(std::size_t history) {
  const std::lock_guard reading(reading_);
  std::unique_lock lock(mutex_, std::defer_lock);
  // The session's thread may have been descheduled while it held the lock. A recent copy is then
  // better than a wait.
  const StepRates::Time now = std::chrono::steady_clock::now();
  if (!lock.try_lock_for(std::chrono::milliseconds(2))) {
    if (history == 0 && now - last_read_time_ < std::chrono::seconds(1)) return last_read_;
    lock.lock();
  }
  Refresh();
  v1::ProcessStatus status = status_;
  rates_.Describe(status);
  status.set_records_dropped(ring_.header().dropped_records.load());
  status.set_ring_fill(ring_.fill());
  last_read_ = status;
  last_read_time_ = now;
  const auto steps = static_cast<std::ptrdiff_t>(std::min(history, history_.size()));
  status.mutable_history()->Add(history_.end() - steps, history_.end());
  return status;
}

void StatusBoard::Refresh() {
  // The trainer can write anything to the header, so the step is clamped to keep sums from
  // overflowing.
  constexpr std::int64_t kMaxStep = std::int64_t{1} << 62;
  status_.set_step(std::clamp<std::int64_t>(ring_.header().current_step.load(), 0, kMaxStep));
  rates_.Observe(std::chrono::steady_clock::now(), status_.step(), status_.records_written());
}

}  // namespace tensortap
