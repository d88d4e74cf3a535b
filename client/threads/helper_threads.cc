#include "client/threads/helper_threads.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstddef>
#include <new>
#include <utility>

#include "client/threads/spare_cores.h"

namespace tensortap {
namespace {

// This outlasts the small tensors and the Python code that come between two large tensors.
constexpr std::chrono::microseconds kLinger(1000);
// Counting the cores takes about a twentieth of this.
constexpr std::chrono::microseconds kRetryInterval(300);
// With fewer parts, the caller would be done before a new thread was running.
constexpr std::int64_t kMinPartsToStart = 4;
// The frameworks' thread-local variables are taken from this too.
constexpr std::size_t kStackBytes = std::size_t{4} << 20;

int CountSpareCores() {
  try {
    return CountCores().Spare();
  } catch (const std::bad_alloc&) {
    return 0;
  }
}

}  // namespace

void HelperThreads::Run(std::int64_t begin, std::int64_t end, Body body, void* context) {
  if (in_use_.exchange(true)) return body(begin, end, context);
  if (const pid_t process = getpid(); std::exchange(process_, process) != process) helpers_ = 0;
  begin_ = begin;
  body_ = body;
  context_ = context;
  unfinished_ = end - begin;
  unclaimed_ = end - begin;
  while (unclaimed_ > 0) {
    if (helpers_ == 0 && unclaimed_ >= kMinPartsToStart && Clock::now() >= next_start_) {
      StartHelpers();
    }
    RunOnePart();
  }
  while (unfinished_ != 0) sched_yield();
  in_use_ = false;
}

void HelperThreads::StartHelpers() {
  const int count = std::min(spare_cores_(), kMaxHelpers);
  next_start_ = Clock::now() + kRetryInterval;
  pthread_attr_t attributes;
  if (count <= 0 || pthread_attr_init(&attributes) != 0) return;
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  // A thread inherits its signal mask, and the script's signals must go to the script's threads.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const auto help = [](void* self) -> void* {
    static_cast<HelperThreads*>(self)->Help();
    return nullptr;
  };
  for (int started = 0; started < count; ++started) {
    pthread_t thread{};
    ++helpers_;
    if (pthread_create(&thread, &attributes, help, this) != 0) --helpers_;
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  pthread_attr_destroy(&attributes);
}

void HelperThreads::Help() {
  pthread_setname_np(pthread_self(), "tensortap-read");
  for (Clock::time_point last_work = Clock::now();;) {
    if (RunOnePart()) {
      last_work = Clock::now();
    } else if (Clock::now() - last_work < kLinger) {
      sched_yield();
    } else {
      break;
    }
  }
  --helpers_;
}

bool HelperThreads::RunOnePart() {
  std::int64_t left = unclaimed_;
  while (left > 0 && !unclaimed_.compare_exchange_weak(left, left - 1)) {
  }
  if (left <= 0) return false;
  body_(begin_ + left - 1, begin_ + left, context_);
  --unfinished_;
  return true;
}

std::int32_t RunOnSpareCores(std::int64_t begin, std::int64_t end, std::int64_t /*grain*/,
                             HelperThreads::Body body, void* context) {
  static constinit HelperThreads threads(CountSpareCores);
  threads.Run(begin, end, body, context);
  return 0;
}

}  // namespace tensortap
