/* Declares how the preload shim hands the core a call that the host program made to ACL. */
#pragma once

/* NOLINTBEGIN(modernize-*): this is C. */
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum HostFunction {
  kHostInit,
  kHostFinalize,
  kHostInitDump,
  kHostSetDump,
  kHostFinalizeDump,
  kHostRegisterCallback,
  kHostUnregisterCallback,
} HostFunction;

/* A step source is whoever will tell the core where steps begin. */
typedef enum StepSource { kStepsFromNobody, kStepsFromPython, kStepsFromProgram } StepSource;

typedef struct HostCall {
  HostFunction function;
  void* real;           /* This is ACL's own function. */
  const void* argument; /* This is a path or a callback. */
  int flag;
  StepSource steps;
} HostCall;

/* Makes the call, and returns its result unchanged. */
int tt_ascend_internal_host_call(const HostCall* call);

static inline int CallRealFunction(const HostCall* call) {
  switch (call->function) {
    case kHostInit:
    case kHostSetDump:
      return ((int (*)(const void*))call->real)(call->argument);
    case kHostRegisterCallback:
      return ((int (*)(const void*, int))call->real)(call->argument, call->flag);
    case kHostUnregisterCallback:
      ((void (*)(void))call->real)();
      return 0;
    default:
      return ((int (*)(void))call->real)();
  }
}

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */
