#include "daemon/session/turns.h"

#include <pthread.h>
#include <sched.h>

#include <utility>

namespace tensortap {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kLookInterval(1);
constexpr std::chrono::milliseconds kMaxTurn(50);

}  // namespace

Turns& Turns::OfThisProcess() {
  static Turns turns([] {
    cpu_set_t cores{};
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
  }());
  return turns;
}

Turns::Turn::Turn(Turns& turns) : turns_(turns) {
  pthread_getcpuclockid(pthread_self(), &cpu_clock_);
  std::unique_lock lock(turns_.mutex_);
  turns_.waiting_.push_back(this);
  woken_.wait(lock, [this] { return turns_.waiting_.front() == this; });
  // The first in line watches those that are running.
  while (!woken_.wait_for(lock, kLookInterval,
                          [this] { return turns_.running_.size() < turns_.cores_; })) {
    std::erase_if(turns_.running_,
                  [now = Clock::now()](Turn* turn) { return !turn->StillCounts(now); });
  }
  turns_.waiting_.pop_front();
  turns_.running_.push_back(this);
  began_ = Clock::now();
  if (!turns_.waiting_.empty()) turns_.waiting_.front()->woken_.notify_one();
}

Turns::Turn::~Turn() {
  const std::lock_guard lock(turns_.mutex_);
  std::erase(turns_.running_, this);
  if (!turns_.waiting_.empty()) turns_.waiting_.front()->woken_.notify_one();
}

bool Turns::Turn::StillCounts(Clock::time_point now) {
  timespec time{};
  clock_gettime(cpu_clock_, &time);
  const auto used = std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  return std::exchange(cpu_time_, used) != used && now - began_ < kMaxTurn;
}

}  // namespace tensortap
