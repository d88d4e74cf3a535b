#include "daemon/output/sync_thread.h"

#include <pthread.h>

namespace tensortap {

SyncThread::SyncThread() : thread_([this](const std::stop_token& stop) { Run(stop); }) {}

void SyncThread::Request(UnsyncedPaths& paths) {
  {
    const std::lock_guard lock(mutex_);
    paths.MoveTo(requested_);
    ++last_requested_;
  }
  changed_.notify_all();
}

SyncThread::Progress SyncThread::TakeProgress() {
  const std::lock_guard lock(mutex_);
  Progress progress = progress_;
  progress_.error = absl::OkStatus();
  return progress;
}

bool SyncThread::Await(std::chrono::steady_clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  return changed_.wait_until(lock, deadline,
                             [this] { return progress_.last_done == last_requested_; });
}

void SyncThread::Run(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "sync");
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return progress_.last_done != last_requested_; })) {
    const std::uint64_t last = last_requested_;
    UnsyncedPaths paths;
    requested_.MoveTo(paths);
    lock.unlock();
    const absl::Status status = paths.Sync();
    lock.lock();
    if (!status.ok()) {
      if (progress_.error.ok()) progress_.first_failed = progress_.last_done + 1;
      progress_.last_failed = last;
      progress_.error.Update(status);
    }
    progress_.last_done = last;
    changed_.notify_all();
  }
}

}  // namespace tensortap
