#include "common/formats/runs/run_matching.h"

#include "common/host/process_id.h"

namespace tensortap {
namespace {

bool HaveSameAgent(const runs::Member& first, const runs::Member& second) {
  return !first.launch().agent().empty() && first.launch().agent() == second.launch().agent();
}

bool HaveSameName(const runs::Member& first, const runs::Member& second) {
  return !first.job().empty() && first.job() == second.job();
}

bool MeetAtSamePlace(const runs::Member& first, const runs::Member& second) {
  const v1::Launch& one = first.launch();
  const v1::Launch& other = second.launch();
  if (one.meeting_port().empty() || other.meeting_port().empty()) {
    return HaveSameName(first, second) ||
           (first.job() == second.job() && one.meeting_port() == other.meeting_port());
  }
  if (one.meeting_port() != other.meeting_port()) return false;
  if (HaveSameName(first, second)) return true;
  // The first node may call itself localhost, while the others call it by its name.
  if (one.meeting_host().starts_with(kLoopbackPrefix) ||
      other.meeting_host().starts_with(kLoopbackPrefix)) {
    return first.job() == second.job() && (one.meeting_host() == other.meeting_host() ||
                                           !one.meeting_host().starts_with(kLoopbackPrefix) ||
                                           !other.meeting_host().starts_with(kLoopbackPrefix));
  }
  // Two jobs can't listen at one port at once. Launchers may still give the nodes different names,
  // as when each node is started by an srun of its own.
  return one.meeting_host() == other.meeting_host() && !one.is_named_by_user() &&
         !other.is_named_by_user();
}

}  // namespace

bool MayShareJob(const runs::Member& first, const runs::Member& second) {
  return HaveSameAgent(first, second) || HaveSameName(first, second) ||
         MeetAtSamePlace(first, second);
}

bool MayShareRun(const runs::Member& first, const runs::Member& second) {
  const bool are_ranked = first.world_size() != 0 && second.world_size() != 0;
  if (are_ranked && first.world_size() != second.world_size()) return false;
  // Restart counts of different agents can't be compared, since an agent counts only its own
  // failures.
  if (HaveSameAgent(first, second) && first.launch().restarts() != second.launch().restarts()) {
    return false;
  }
  return first.launch().requeues() == second.launch().requeues() && MeetAtSamePlace(first, second);
}

bool MayJoinLate(const runs::Member& late, const runs::Member& member) {
  // torchrun's agents start their workers together, so a worker of another agent is never late.
  if (late.has_agent_started_ms() && !HaveSameAgent(late, member)) return false;
  return HaveSameName(late, member) && late.world_size() == member.world_size() &&
         late.config_checksum() == member.config_checksum();
}

bool IsLaterAttempt(const runs::Member& later, const runs::Member& earlier, bool is_next_run) {
  if (HaveSameAgent(later, earlier)) return true;
  const v1::Launch& launch = later.launch();
  if (!launch.slurm_job().empty() && launch.slurm_job() == earlier.launch().slurm_job() &&
      launch.requeues() > earlier.launch().requeues()) {
    return true;
  }
  if (!MayShareJob(later, earlier)) return false;
  // The agents of a rerun start only after the earlier run is over.
  if (later.has_agent_started_ms()) return later.agent_started_ms() < earlier.joined_ms();
  return is_next_run && launch.restarts() > earlier.launch().restarts();
}

}  // namespace tensortap
