// Makes Highway compile exactly our instruction sets, and need no library at run time. Include it
// before any Highway header.
#pragma once

#include "client/stats/instruction_set.h"

// Sanitizer builds would turn on assertions that call into libhwy.
#define HWY_IS_DEBUG_BUILD 0

// TENSORTAP_FOR_INSTRUCTION_SET(set, Function) is the version of `Function` compiled for `set`.
#ifdef __x86_64__
#define HWY_COMPILE_ALL_ATTAINABLE
#define HWY_DISABLED_TARGETS (~(HWY_SSE2 | HWY_AVX2 | HWY_AVX3))
#define TENSORTAP_FOR_INSTRUCTION_SET(set, function)                \
  ((set) == ::tensortap::InstructionSet::kAvx512 ? N_AVX3::function \
   : (set) == ::tensortap::InstructionSet::kAvx2 ? N_AVX2::function \
                                                 : N_SSE2::function)
#else
#define HWY_COMPILE_ONLY_STATIC
#define HWY_DISABLED_TARGETS HWY_ALL_SVE  // The kernels keep vectors in arrays and members.
#define TENSORTAP_FOR_INSTRUCTION_SET(set, function) \
  (static_cast<void>(set), HWY_STATIC_DISPATCH(function))
#endif
