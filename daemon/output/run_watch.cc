#include "daemon/output/run_watch.h"

#include <algorithm>
#include <vector>

#include "common/host/process_id.h"

namespace tensortap {
namespace {

using Presence = RunFolder::Presence;

// Every rank of a rerun watches, so watching all ranks would cost the square of the job's size.
constexpr int kMaxWatchedRanks = 64;
// A run that is still writing its last files after this long is treated as one that goes on.
constexpr std::chrono::seconds kMaxLeavingTime(60);

}  // namespace

absl::StatusOr<RunWatch::Liveness> RunWatch::Check(const RunFolder& run,
                                                   const std::string& own_rank) {
  const absl::StatusOr<std::vector<RunFolder::Rank>> ranks = run.ListRanks();
  if (!ranks.ok()) return ranks.status();
  Liveness liveness = Liveness::kOver;
  bool has_predecessor_ended = false;
  int watched = 0;
  for (const RunFolder::Rank& rank : *ranks) {
    const bool is_own = rank.name == own_rank;
    Liveness of_rank = Liveness::kOver;
    if (rank.presence != Presence::kLeft && (is_own || ++watched <= kMaxWatchedRanks)) {
      of_rank = CheckRank(run, rank);
    }
    if (is_own) has_predecessor_ended = of_rank != Liveness::kAlive;
    liveness = std::max(liveness, of_rank);
  }
  const Clock::duration waited = Clock::now() - began_;
  // The ranks of a job don't all exit at the same instant.
  if (liveness == Liveness::kAlive && has_predecessor_ended && waited < kHeartbeatTimeout) {
    return Liveness::kUnclear;
  }
  return liveness == Liveness::kUnclear && waited > kMaxLeavingTime ? Liveness::kAlive : liveness;
}

RunWatch::Liveness RunWatch::CheckRank(const RunFolder& run, const RunFolder::Rank& rank) {
  const runs::Member member = run.ReadMember(rank.name).value_or(runs::Member());
  const std::optional<bool> trainer = IsRunning(member.launch().process());
  const std::optional<bool> daemon = IsRunning(member.daemon());
  const bool is_present = rank.presence == Presence::kPresent;
  if (is_present && trainer.value_or(false) && daemon.value_or(false)) return Liveness::kAlive;
  if (!trainer.value_or(true) && !daemon.value_or(true)) return Liveness::kOver;

  const std::optional<std::int64_t> last_seen = run.LastSeen(rank);
  const Clock::time_point now = Clock::now();
  Heartbeat& heartbeat = heartbeats_
                             .try_emplace({run.number(), rank.name, rank.presence},
                                          Heartbeat{.last_seen = last_seen, .noticed = now})
                             .first->second;
  if (last_seen != heartbeat.last_seen) {
    heartbeat = {.last_seen = last_seen, .noticed = now, .has_changed = true};
  }
  if (now - heartbeat.noticed > kHeartbeatTimeout) return Liveness::kOver;
  return is_present && heartbeat.has_changed && trainer.value_or(true) ? Liveness::kAlive
                                                                       : Liveness::kUnclear;
}

}  // namespace tensortap
