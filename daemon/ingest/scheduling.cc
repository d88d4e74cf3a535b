#include "daemon/ingest/scheduling.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cmath>
#include <cstdint>
#include <tuple>
#include <utility>

namespace tensortap {
namespace {

// Linux's sched_attr, which glibc 2.28 doesn't declare.
struct SchedulingAttributes {
  std::uint32_t size;
  std::uint32_t policy;
  std::uint64_t flags;
  std::int32_t nice;
  std::uint32_t priority;
  std::uint64_t runtime;
  std::uint64_t deadline;
  std::uint64_t period;
};

}  // namespace

void SetTimeSlice(std::chrono::microseconds slice) {
  SchedulingAttributes attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 ||
      attributes.policy != SCHED_OTHER) {
    return;
  }
  attributes.runtime = std::chrono::nanoseconds(slice).count();
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

void YieldInCrowd(int trainers, int& lowered_by) {
  static const int kCores = [] {
    cpu_set_t cores{};
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
  }();
  constexpr double kWeightOfOneLevel = 1.25;
  constexpr int kMinCrowd = 8;
  const int crowd = trainers / kCores;
  if (crowd < kMinCrowd) return;
  const auto wanted = static_cast<int>(std::log(crowd / 2.0) / std::log(kWeightOfOneLevel));
  if (wanted > lowered_by) std::ignore = nice(wanted - std::exchange(lowered_by, wanted));
}

}  // namespace tensortap
