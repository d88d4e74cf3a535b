// Lists the attachments that a daemon serves, and keeps the last status of those that have left.
//
// Threading: every method may be called from any thread. The lock is never held while an attachment
// works, so a slow one delays no other.
#pragma once

#include <chrono>
#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "daemon/service/attachment.h"
#include "proto/rpc/status.pb.h"

namespace tensortap {

inline bool IsSameProcess(const v1::Trainer& first, const v1::Trainer& second) {
  return first.pid() == second.pid() && first.host() == second.host() &&
         first.launch().process().pid_namespace() == second.launch().process().pid_namespace();
}

class AttachmentRegistry {
 public:
  // `identity` is the constant part of each status.
  explicit AttachmentRegistry(v1::StatusReply identity) : identity_(std::move(identity)) {}

  void SetAddresses(std::string_view listen, std::string_view http, std::string_view page_url);
  // The address may hold a token, so Describe leaves it out.
  [[nodiscard]] std::string page_url() const;

  // ResourceExhausted: the daemon has its maximum of processes.
  // Unavailable: FinishAll has been called.
  absl::Status Add(std::shared_ptr<Attachment> attachment);
  void Remove(const std::shared_ptr<Attachment>& attachment);

  [[nodiscard]] bool empty() const;
  // In the results of these two methods, a process that has both a dump and a monitor appears once,
  // as the dump.
  [[nodiscard]] v1::StatusReply Describe(std::size_t history) const;
  [[nodiscard]] std::vector<std::shared_ptr<Attachment>> OfJob(std::string_view job) const;

  // Finishes all attachments concurrently, and admits no more.
  void FinishAll();

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] std::vector<std::shared_ptr<Attachment>> Snapshot() const;

  const Clock::time_point started_ = Clock::now();

  mutable std::mutex mutex_;
  v1::StatusReply identity_;
  std::string page_url_;
  std::vector<std::shared_ptr<Attachment>> attachments_;
  std::deque<std::pair<Clock::time_point, v1::ProcessStatus>> departed_;
  bool closed_ = false;
};

}  // namespace tensortap
