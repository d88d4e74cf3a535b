#pragma once

#include <sys/resource.h>

namespace tensortap {

// Raises the soft limit on open files to the hard limit. Each trainer or node that a process serves
// takes several descriptors, and the usual soft limit is only 1024.
inline void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace tensortap
