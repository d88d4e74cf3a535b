#include "daemon/service/outbox.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace tensortap {

void Outbox::PostNotice(std::string notice) {
  const std::lock_guard lock(mutex_);
  if (events_.size() < kCapacity) {
    events_.emplace_back().set_notice(std::move(notice));
  } else {
    ++left_out_;
  }
  changed_.notify_all();
}

void Outbox::PostFlightWrite(v1::FlightWrite write) {
  const std::lock_guard lock(mutex_);
  if (events_.size() < kCapacity) {
    *events_.emplace_back().mutable_flight_write() = std::move(write);
  } else {
    ++left_out_;
  }
  changed_.notify_all();
}

// A trainer has one change under way at a time, so its result may exceed the capacity by one.
void Outbox::PostChangeResult(v1::OwnChangeResult result) {
  const std::lock_guard lock(mutex_);
  if (events_.size() <= kCapacity)
    *events_.emplace_back().mutable_change_result() = std::move(result);
  changed_.notify_all();
}

bool Outbox::PostOrder(v1::GateOrder order) {
  const std::lock_guard lock(mutex_);
  if (closed_ || events_.size() >= kCapacity) return false;
  *events_.emplace_back().mutable_order() = std::move(order);
  changed_.notify_all();
  return true;
}

void Outbox::PostProgress(v1::RingProgress progress) {
  const std::lock_guard lock(mutex_);
  progress_ = std::move(progress);
  changed_.notify_all();
}

void Outbox::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

std::optional<v1::AttachEvent> Outbox::Take() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return closed_ || !events_.empty() || progress_ || left_out_ > 0; });
  v1::AttachEvent event;
  if (!events_.empty()) {
    event = std::move(events_.front());
    events_.pop_front();
  } else if (left_out_ > 0) {
    event.set_notice(
        absl::StrCat(std::exchange(left_out_, 0), " more notices came too fast to be shown."));
  } else if (progress_) {
    *event.mutable_progress() = *std::move(progress_);
    progress_.reset();
  } else {
    return std::nullopt;
  }
  return event;
}

}  // namespace tensortap
