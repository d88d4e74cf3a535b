// Lets only as many threads drain their rings at once as there are cores. More threads would spoil
// each other's caches, and a status request would wait behind them all.
//
// A thread that waits for its disk, or keeps its permit for long, stops counting against the limit,
// so it holds up no other thread.
//
// Threading: any thread may take a permit.
#ifndef TENSORTAP_DAEMON_SESSION_DRAIN_LIMITER_H_
#define TENSORTAP_DAEMON_SESSION_DRAIN_LIMITER_H_

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <ctime>
#include <deque>
#include <mutex>
#include <vector>

namespace tensortap {

class DrainLimiter {
 public:
  // The constructor waits in line for a permit, and the destructor gives it back.
  class Permit {
   public:
    explicit Permit(DrainLimiter& limiter);
    Permit(const Permit&) = delete;
    Permit& operator=(const Permit&) = delete;
    ~Permit();

   private:
    // Returns whether the holder has used the processor since the last check, and has not held the
    // permit for too long.
    bool StillCounts(std::chrono::steady_clock::time_point now);

    DrainLimiter& limiter_;
    clockid_t cpu_clock_{};
    // The limiter's mutex guards the remaining members.
    std::condition_variable woken_;
    std::chrono::steady_clock::time_point began_;
    std::chrono::nanoseconds cpu_time_{-1};
  };

  explicit DrainLimiter(std::size_t cores) : cores_(cores) {}

  // Returns the limiter for the cores that this process may use.
  static DrainLimiter& OfThisProcess();

  [[nodiscard]] std::size_t cores() const { return cores_; }

 private:
  const std::size_t cores_;
  std::mutex mutex_;
  std::deque<Permit*> waiting_;
  std::vector<Permit*> running_;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_SESSION_DRAIN_LIMITER_H_
