#include "daemon/service/roster.h"

#include <algorithm>
#include <string_view>
#include <system_error>
#include <thread>
#include <tuple>
#include <utility>

#include "absl/strings/str_format.h"

namespace tensortap {

absl::Status Roster::Add(std::shared_ptr<Attachment> attachment) {
  const std::lock_guard lock(mutex_);
  if (closed_) return absl::UnavailableError("It is stopping.");
  if (attachments_.size() >= capacity_) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "It is at its limit of %d attached processes. Restart it with a higher --max-processes, or "
        "give this job its own TENSORTAP_SOCKET.",
        capacity_));
  }
  attachments_.push_back(std::move(attachment));
  return absl::OkStatus();
}

void Roster::Remove(const std::shared_ptr<Attachment>& attachment) {
  const std::lock_guard lock(mutex_);
  std::erase(attachments_, attachment);
}

bool Roster::empty() const {
  const std::lock_guard lock(mutex_);
  return attachments_.empty();
}

std::vector<v1::ProcessStatus> Roster::Describe() const {
  std::vector<v1::ProcessStatus> processes;
  for (const std::shared_ptr<Attachment>& attachment : Snapshot()) {
    processes.push_back(attachment->Describe());
  }
  std::ranges::sort(processes, {}, [](const v1::ProcessStatus& process) {
    const v1::Trainer& trainer = process.trainer();
    return std::make_tuple(std::string_view(trainer.job()), process.rank(), trainer.pid());
  });
  return processes;
}

void Roster::FinishAll() {
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }
  std::vector<std::jthread> finishers;
  for (const std::shared_ptr<Attachment>& attachment : Snapshot()) {
    try {
      finishers.emplace_back([attachment] { attachment->Finish(); });
    } catch (const std::system_error&) {  // No thread to be had.
      attachment->Finish();
    }
  }
}

std::vector<std::shared_ptr<Attachment>> Roster::Snapshot() const {
  const std::lock_guard lock(mutex_);
  return attachments_;
}

}  // namespace tensortap
