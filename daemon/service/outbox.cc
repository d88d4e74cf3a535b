#include "daemon/service/outbox.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace tensortap {

void Outbox::Post(std::string notice) {
  const std::lock_guard lock(mutex_);
  if (notices_.size() < kCapacity) {
    notices_.push_back(std::move(notice));
  } else {
    ++left_out_;
  }
  changed_.notify_all();
}

void Outbox::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

std::optional<std::string> Outbox::Take() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return closed_ || !notices_.empty() || left_out_ > 0; });
  if (notices_.empty()) {
    if (left_out_ == 0) return std::nullopt;
    return absl::StrCat(std::exchange(left_out_, 0), " more notices came too fast to be shown.");
  }
  std::string notice = std::move(notices_.front());
  notices_.pop_front();
  return notice;
}

}  // namespace tensortap
