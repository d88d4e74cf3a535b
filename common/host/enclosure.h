// An enclosure is the container and the batch job that a process runs in.
//
// A private daemon serves only trainers of its own enclosure. For any other trainer it would write
// the dump through the wrong mounts, and it would be killed in mid-run when its own container or
// job ended.
#pragma once

#include <string>
#include <string_view>

namespace tensortap {

// Returns eight hexadecimal digits, which are the same for all processes of this enclosure.
std::string ThisEnclosure();

// Removes from each line of /proc/<pid>/cgroup the group that Slurm makes for a single task. The
// tasks of a job step end together, so they can share a daemon.
std::string WithoutSlurmTasks(std::string_view cgroups);

}  // namespace tensortap
