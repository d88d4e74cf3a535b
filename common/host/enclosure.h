// An enclosure is the container and the batch job that a process runs in.
//
// A private daemon serves only trainers of its own enclosure. It would write the dumps of any other
// through the wrong mounts, and would be killed under them when its own container or job ended.
#ifndef TENSORTAP_COMMON_HOST_ENCLOSURE_H_
#define TENSORTAP_COMMON_HOST_ENCLOSURE_H_

#include <string>
#include <string_view>

namespace tensortap {

// Eight hexadecimal digits, which are the same for all processes of this process's enclosure.
std::string ThisEnclosure();

// Cuts each line of /proc/<pid>/cgroup short of the group that Slurm makes for one task. The tasks
// of a job step end together, so they can share a daemon.
std::string WithoutSlurmTasks(std::string_view cgroups);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_HOST_ENCLOSURE_H_
