#include "daemon/service/attachment_registry.h"

#include <algorithm>
#include <string_view>
#include <system_error>
#include <thread>
#include <tuple>
#include <utility>

#include "absl/strings/str_format.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxDeparted = 256;
constexpr std::chrono::minutes kDepartedRetention(10);
constexpr int kDepartedHistory = 64;

using Processes = google::protobuf::RepeatedPtrField<v1::ProcessStatus>;

// Removes each monitor whose process is also among `others`, and gives that entry the monitor's
// alerts.
void MergeMonitors(Processes& monitors, Processes& others) {
  for (int index = monitors.size() - 1; index >= 0; --index) {
    const v1::ProcessStatus& monitor = monitors[index];
    if (monitor.task() != v1::Config::TASK_MONITOR) continue;
    const auto other = std::ranges::find_if(others, [&](const v1::ProcessStatus& each) {
      return &each != &monitor && IsSameProcess(each.trainer(), monitor.trainer());
    });
    if (other == others.end()) continue;
    if (other->alerts().count() == 0) *other->mutable_alerts() = monitor.alerts();
    if (other->problem().empty()) other->set_problem(monitor.problem());
    monitors.DeleteSubrange(index, 1);
  }
}

}  // namespace

void AttachmentRegistry::SetAddresses(std::string_view listen, std::string_view http,
                                      std::string_view page_url) {
  const std::lock_guard lock(mutex_);
  identity_.set_listen_address(listen);
  identity_.set_http_address(http);
  page_url_ = page_url;
}

std::string AttachmentRegistry::page_url() const {
  const std::lock_guard lock(mutex_);
  return page_url_;
}

absl::Status AttachmentRegistry::Add(std::shared_ptr<Attachment> attachment) {
  const std::lock_guard lock(mutex_);
  if (closed_) return absl::UnavailableError("The daemon is stopping.");
  if (attachments_.size() >= identity_.max_processes()) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("The daemon is at its limit of %d attached processes. Restart it with a "
                        "higher --max-processes, or "
                        "give this job its own TENSORTAP_SOCKET.",
                        identity_.max_processes()));
  }
  attachments_.push_back(std::move(attachment));
  return absl::OkStatus();
}

void AttachmentRegistry::Remove(const std::shared_ptr<Attachment>& attachment) {
  v1::ProcessStatus last = attachment->Describe(kDepartedHistory);
  last.clear_records_per_second();
  const std::lock_guard lock(mutex_);
  std::erase(attachments_, attachment);
  if (last.state() == v1::ProcessStatus::STATE_ATTACHING) return;  // The trainer was refused.
  if (departed_.size() == kMaxDeparted) departed_.pop_front();
  departed_.emplace_back(Clock::now(), std::move(last));
}

bool AttachmentRegistry::empty() const {
  const std::lock_guard lock(mutex_);
  return attachments_.empty();
}

v1::StatusReply AttachmentRegistry::Describe(std::size_t history) const {
  const Clock::time_point now = Clock::now();
  std::unique_lock lock(mutex_);
  v1::StatusReply reply = identity_;
  for (const auto& [time, status] : departed_) {
    if (now - time > kDepartedRetention) continue;
    auto& steps = *(*reply.add_departed() = status).mutable_history();
    steps.DeleteSubrange(
        0, steps.size() - static_cast<int>(std::min<std::size_t>(steps.size(), history)));
  }
  const std::vector<std::shared_ptr<Attachment>> attachments = attachments_;
  lock.unlock();

  reply.set_uptime_seconds(
      std::chrono::duration_cast<std::chrono::seconds>(now - started_).count());
  for (const std::shared_ptr<Attachment>& attachment : attachments) {
    *reply.add_processes() = attachment->Describe(history);
  }
  MergeMonitors(*reply.mutable_processes(), *reply.mutable_processes());
  MergeMonitors(*reply.mutable_departed(), *reply.mutable_processes());
  MergeMonitors(*reply.mutable_departed(), *reply.mutable_departed());
  std::ranges::sort(*reply.mutable_processes(), {}, [](const v1::ProcessStatus& process) {
    return std::make_tuple(std::string_view(process.job()), process.rank(),
                           process.trainer().pid());
  });
  return reply;
}

std::vector<std::shared_ptr<Attachment>> AttachmentRegistry::OfJob(std::string_view job) const {
  std::vector<std::shared_ptr<Attachment>> found = Snapshot();
  std::erase_if(found, [job](const std::shared_ptr<Attachment>& attachment) {
    return attachment->producer() == nullptr || attachment->Describe(0).job() != job;
  });
  const std::vector<std::shared_ptr<Attachment>> all = found;
  std::erase_if(found, [&all](const std::shared_ptr<Attachment>& monitor) {
    return monitor->is_monitor() && std::ranges::any_of(all, [&](const auto& other) {
             return !other->is_monitor() && IsSameProcess(other->trainer(), monitor->trainer());
           });
  });
  return found;
}

void AttachmentRegistry::FinishAll() {
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }
  std::vector<std::jthread> finishers;
  for (const std::shared_ptr<Attachment>& attachment : Snapshot()) {
    try {
      finishers.emplace_back([attachment] { attachment->Finish(); });
    } catch (const std::system_error&) {  // No thread could be started.
      attachment->Finish();
    }
  }
}

std::vector<std::shared_ptr<Attachment>> AttachmentRegistry::Snapshot() const {
  const std::lock_guard lock(mutex_);
  return attachments_;
}

}  // namespace tensortap
