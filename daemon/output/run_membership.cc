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
  absl::StatusOr<UniqueFd> sign = run.OpenSign({rank_name, Presence::kPresent}, O_WRONLY);
  if (!sign.ok()) return sign.status();
  // The process may have written here before, and left.
  run.RemoveSign({rank_name, Presence::kLeft});
  run.RemoveSign({rank_name, Presence::kLeaving});
  try {
    return std::make_unique<RunMembership>(std::move(run), std::move(rank_name), *std::move(sign));
  } catch (const std::system_error&) {
    return absl::ResourceExhaustedError("cannot start another thread");
  }
}

RunMembership::RunMembership(RunFolder run, std::string rank_name, UniqueFd sign)
    : run_(std::move(run)),
      rank_name_(std::move(rank_name)),
      sign_(std::move(sign)),
      thread_([this](const std::stop_token& stop) { Beat(stop); }) {}

RunMembership::~RunMembership() {
  thread_.request_stop();
  thread_.join();
  // If this fails, the others conclude the same from the silence.
  run_.OpenSign({rank_name_, Presence::kLeft}, O_WRONLY | O_CREAT).IgnoreError();
  if (is_leaving_) {
    run_.RemoveSign({rank_name_, Presence::kLeaving});
  } else {
    futimens(sign_.get(), nullptr);
  }
}

void RunMembership::AnnounceLeaving() {
  if (is_leaving_) return;
  absl::StatusOr<UniqueFd> sign =
      run_.OpenSign({rank_name_, Presence::kLeaving}, O_WRONLY | O_CREAT);
  if (!sign.ok()) return;
  is_leaving_ = true;
  const std::lock_guard lock(mutex_);
  // From now on, the first sign keeps the time at which the trainer ended.
  futimens(sign_.get(), nullptr);
  sign_ = *std::move(sign);
}

void RunMembership::Beat(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "heartbeat");
  run_.Sync(rank_name_);  // Here, so that the trainer doesn't wait for it.
  std::unique_lock lock(mutex_);
  while (!stopped_.wait_for(lock, stop, kHeartbeatInterval,
                            [&stop] { return stop.stop_requested(); })) {
    futimens(sign_.get(), nullptr);
  }
}

}  // namespace tensortap
