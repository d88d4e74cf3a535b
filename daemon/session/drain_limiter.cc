#include "daemon/session/drain_limiter.h"

#include <pthread.h>
#include <sched.h>

#include <utility>

namespace tensortap {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kCheckInterval(1);
constexpr std::chrono::milliseconds kMaxPermitTime(50);

}  // namespace

DrainLimiter& DrainLimiter::OfThisProcess() {
  static DrainLimiter limiter([] {
    cpu_set_t cores{};
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
  }());
  return limiter;
}

DrainLimiter::Permit::Permit(DrainLimiter& limiter) : limiter_(limiter) {
  pthread_getcpuclockid(pthread_self(), &cpu_clock_);
  std::unique_lock lock(limiter_.mutex_);
  limiter_.waiting_.push_back(this);
  woken_.wait(lock, [this] { return limiter_.waiting_.front() == this; });
  // The first thread in line checks on those that are running.
  while (!woken_.wait_for(lock, kCheckInterval,
                          [this] { return limiter_.running_.size() < limiter_.cores_; })) {
    std::erase_if(limiter_.running_,
                  [now = Clock::now()](Permit* permit) { return !permit->StillCounts(now); });
  }
  limiter_.waiting_.pop_front();
  limiter_.running_.push_back(this);
  began_ = Clock::now();
  if (!limiter_.waiting_.empty()) limiter_.waiting_.front()->woken_.notify_one();
}

DrainLimiter::Permit::~Permit() {
  const std::lock_guard lock(limiter_.mutex_);
  std::erase(limiter_.running_, this);
  if (!limiter_.waiting_.empty()) limiter_.waiting_.front()->woken_.notify_one();
}

bool DrainLimiter::Permit::StillCounts(Clock::time_point now) {
  timespec time{};
  clock_gettime(cpu_clock_, &time);
  const auto used = std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  return std::exchange(cpu_time_, used) != used && now - began_ < kMaxPermitTime;
}

}  // namespace tensortap
