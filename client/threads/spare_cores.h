// Finds how many more threads this process can run without taking time from anyone else.
#pragma once

#include <string>

namespace tensortap {

struct CoreCounts {
  int allowed;      // The thread's affinity and the process's cgroups allow this many cores.
  int idle;         // This many of the machine's cores have nothing to run at this moment.
  int local_ranks;  // This many of the job's ranks may share the machine.

  // Ranks work in step, so they all want the same idle cores at once, and each takes only its
  // share.
  [[nodiscard]] int Spare() const;
};

CoreCounts CountCores();

// These two read /proc and /sys below `root`. The first returns how many whole cores the process's
// cgroups may keep busy, which is INT_MAX if there is no limit. The second returns how many of the
// machine's threads are running or waiting for a core, which is INT_MAX if that is unknown.
int CoresInQuota(const std::string& root);
int RunnableThreads(const std::string& root);

}  // namespace tensortap
