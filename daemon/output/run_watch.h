// Finds out whether the processes of a run are alive, by looking at the run again and again.
//
// A process of this machine is looked up in /proc. Any other is judged by whether its heartbeat
// goes on, so no two clocks are compared.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "absl/status/statusor.h"
#include "common/formats/runs/run_folder.h"

namespace tensortap {

class RunWatch {
 public:
  // A run has the highest of the values that its processes have.
  enum class Liveness : std::uint8_t { kOver, kUnclear, kAlive };

  // Never waits. If it returns kUnclear, ask again later. `own_rank` is the rank that the caller
  // wants to take.
  absl::StatusOr<Liveness> Check(const RunFolder& run, const std::string& own_rank);

 private:
  using Clock = std::chrono::steady_clock;

  struct Heartbeat {
    std::optional<std::int64_t> last_seen;
    Clock::time_point noticed;
    bool has_changed = false;
  };

  Liveness CheckRank(const RunFolder& run, const RunFolder::Rank& rank);

  const Clock::time_point began_ = Clock::now();
  std::map<std::tuple<std::uint32_t, std::string, RunFolder::Presence>, Heartbeat> heartbeats_;
};

}  // namespace tensortap
