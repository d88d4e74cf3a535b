// Lets only as many threads drain their rings as there are cores. More would only take turns in
// the kernel, spoiling each other's caches and leaving a status request at the back of the queue.
//
// A thread that waits for its disk, or keeps its turn for long, stops counting, so it holds up
// none.
//
// Threading: any thread may take a turn.
#ifndef TENSORTAP_DAEMON_SESSION_TURNS_H_
#define TENSORTAP_DAEMON_SESSION_TURNS_H_

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <ctime>
#include <deque>
#include <mutex>
#include <vector>

namespace tensortap {

class Turns {
 public:
  // From construction, which waits in line, to destruction.
  class Turn {
   public:
    explicit Turn(Turns& turns);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    // Whether it has used the processor since the last look, and not for too long.
    bool StillCounts(std::chrono::steady_clock::time_point now);

    Turns& turns_;
    clockid_t cpu_clock_{};
    // The rest is guarded by the mutex.
    std::condition_variable woken_;
    std::chrono::steady_clock::time_point began_;
    std::chrono::nanoseconds cpu_time_{-1};
  };

  explicit Turns(std::size_t cores) : cores_(cores) {}

  // Over the cores that this process may use.
  static Turns& OfThisProcess();

  [[nodiscard]] std::size_t cores() const { return cores_; }

 private:
  const std::size_t cores_;
  std::mutex mutex_;
  std::deque<Turn*> waiting_;
  std::vector<Turn*> running_;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_SESSION_TURNS_H_
