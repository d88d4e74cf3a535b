#include "daemon/output/run_membership.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>

#include <system_error>
#include <utility>

#include "absl/status/status.h"

namespace tensortap {

using Presence = RunFolder::Presence;

absl::StatusOr<std::unique_ptr<RunMembership>> RunMembership::Start(RunFolder run,
                                                                    std::string rank_name) {
  absl::StatusOr<UniqueFd> heartbeat_file =
      run.OpenPresenceFile({rank_name, Presence::kPresent}, O_WRONLY);
  if (!heartbeat_file.ok()) return heartbeat_file.status();
  // The process may have written here before, and left.
  run.RemovePresenceFile({rank_name, Presence::kLeft});
  run.RemovePresenceFile({rank_name, Presence::kLeaving});
  try {
    return std::make_unique<RunMembership>(std::move(run), std::move(rank_name),
                                           *std::move(heartbeat_file));
  } catch (const std::system_error&) {
    return absl::ResourceExhaustedError("cannot start another thread");
  }
}

RunMembership::RunMembership(RunFolder run, std::string rank_name, UniqueFd heartbeat_file)
    : run_(std::move(run)),
      rank_name_(std::move(rank_name)),
      heartbeat_file_(std::move(heartbeat_file)),
      thread_([this](const std::stop_token& stop) { SendHeartbeats(stop); }) {}

RunMembership::~RunMembership() {
  thread_.request_stop();
  thread_.join();
  // If this fails, the other processes conclude the same once the heartbeat stops.
  run_.OpenPresenceFile({rank_name_, Presence::kLeft}, O_WRONLY | O_CREAT).IgnoreError();
  if (is_leaving_) {
    run_.RemovePresenceFile({rank_name_, Presence::kLeaving});
  } else {
    futimens(heartbeat_file_.get(), nullptr);
  }
}

void RunMembership::AnnounceLeaving() {
  if (is_leaving_) return;
  absl::StatusOr<UniqueFd> heartbeat_file =
      run_.OpenPresenceFile({rank_name_, Presence::kLeaving}, O_WRONLY | O_CREAT);
  if (!heartbeat_file.ok()) return;
  is_leaving_ = true;
  const std::lock_guard lock(mutex_);
  // From now on, the first heartbeat file keeps the time at which the trainer ended.
  futimens(heartbeat_file_.get(), nullptr);
  heartbeat_file_ = *std::move(heartbeat_file);
}

void RunMembership::SendHeartbeats(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "heartbeat");
  // The sync is done on this thread, so that the trainer doesn't wait for it.
  run_.Sync(rank_name_);
  std::unique_lock lock(mutex_);
  while (!stopped_.wait_for(lock, stop, kHeartbeatInterval,
                            [&stop] { return stop.stop_requested(); })) {
    futimens(heartbeat_file_.get(), nullptr);
  }
}

}  // namespace tensortap
