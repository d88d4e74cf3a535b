#include "client/link/change_relay.h"

#include <chrono>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/base/user_text.h"
#include "proto/abi/ring_signals.h"

namespace tensortap {

ChangeRelay::ChangeRelay(RingHeader& ring, const v1::Config& first, Reader read_file)
    : ring_(ring), read_file_(std::move(read_file)), is_file_idle_(first.idle()) {
  std::thread([this] { Serve(); }).detach();
}

void ChangeRelay::UseCall(AttachCall* call) {
  const std::scoped_lock locks(call_mutex_, mutex_);
  call_ = call;
  ++call_changes_;
  changed_.notify_all();
}

void ChangeRelay::TakeResult(const v1::OwnChangeResult& result) {
  const std::lock_guard lock(mutex_);
  last_result_ = result;
  changed_.notify_all();
}

void ChangeRelay::Serve() {
  ChangeRequest& request = ChangeRequestOf(ring_);
  for (std::uint32_t serial = 0;;) {
    FutexWait(request.asked, serial, std::chrono::hours(1));
    if (request.asked.load() == serial) continue;
    serial = request.asked.load();
    const absl::StatusOr<std::string> warnings = CarryOut(request, serial);
    request.is_refused = !warnings.ok();
    const std::string text =
        Abbreviated(warnings.ok() ? *warnings : warnings.status().message(),
                    sizeof request.message.text - std::string_view("...").size());
    request.message.used_bytes = text.copy(request.message.text, sizeof request.message.text);
    request.answered.store(serial);
    FutexWakeAll(request.answered);
  }
}

absl::StatusOr<std::string> ChangeRelay::CarryOut(const ChangeRequest& request,
                                                  std::uint32_t serial) {
  v1::AttachRequest message;
  v1::OwnChange& change = *message.mutable_change();
  change.set_serial(serial);
  change.set_current_step(ring_.current_step.load());
  change.set_dump_path(request.dump_path.view());
  std::string warnings;
  if (request.rereads_file) {
    absl::StatusOr<CheckedConfig> checked = read_file_();
    if (!checked.ok()) return checked.status();
    v1::Config& config = *change.mutable_config() = std::move(checked->config);
    // A file that has lost the key dump_enable leaves recording as it was.
    if (config.host().watches_file()) is_file_idle_ = config.idle();
    config.set_idle(is_file_idle_);
    if (config.has_flight()) {  // These two never go to a daemon.
      config.mutable_flight()->clear_command();
      config.mutable_flight()->clear_webhook();
    }
    warnings = absl::StrJoin(checked->warnings, "\n");
  }
  if (absl::Status status = AskDaemon(message); !status.ok()) return status;
  return warnings;
}

// This waits for as long as it takes, since the trainer limits its own wait.
absl::Status ChangeRelay::AskDaemon(const v1::AttachRequest& request) {
  const auto is_answered = [&] { return last_result_.serial() == request.change().serial(); };
  std::unique_lock lock(mutex_);
  while (!is_answered()) {
    const std::uint64_t seen = call_changes_;
    lock.unlock();
    if (const std::lock_guard using_call(call_mutex_); call_ != nullptr) call_->Send(request);
    lock.lock();
    changed_.wait(lock, [&] { return is_answered() || call_changes_ != seen; });
  }
  if (last_result_.error().empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(EscapeControls(last_result_.error()));
}

}  // namespace tensortap
