#include "client/stats/instruction_set.h"

#include <atomic>

namespace tensortap {
namespace {

// The lists are the features that Highway enables for its AVX2 and AVX3 targets.
InstructionSet Detect() {
#ifdef __x86_64__
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") &&
                    __builtin_cpu_supports("f16c") && __builtin_cpu_supports("pclmul");
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw");
  if (avx2) return avx512 ? InstructionSet::kAvx512 : InstructionSet::kAvx2;
#endif
  return InstructionSet::kBaseline;
}

}  // namespace

InstructionSet BestInstructionSet() {
  // This is not a static with a guard, because a fork during its initialisation would hang the
  // child.
  static constinit std::atomic<int> cached = -1;
  int best = cached.load(std::memory_order_relaxed);
  if (best < 0) {
    best = static_cast<int>(Detect());
    cached.store(best, std::memory_order_relaxed);
  }
  return static_cast<InstructionSet>(best);
}

const char* InstructionSetName(InstructionSet set) {
  switch (set) {
    case InstructionSet::kAvx512:
      return "AVX-512";
    case InstructionSet::kAvx2:
      return "AVX2";
    case InstructionSet::kBaseline:
      break;
  }
  return "baseline";
}

}  // namespace tensortap
