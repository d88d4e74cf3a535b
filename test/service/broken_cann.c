/* Stands in front of the simulated libascendcl.so, and breaks it in the way that a macro names. */
#include <signal.h>

/* NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage): The names are CANN's. */
int aclFinalize(void);

/* This reference keeps the simulated runtime among the libraries that this one needs. */
int (*const kRuntimeFunction)(void) = aclFinalize;

#if defined(CRASH_ON_LOAD)
__attribute__((constructor)) static void Crash(void) { raise(SIGSEGV); }
#elif defined(CRASH_IN_SET_DUMP)
int aclmdlSetDump(const char* config) {
  (void)config;
  return raise(SIGSEGV);
}
#elif defined(FAIL_IN_INIT)
int aclInit(const char* config) {
  (void)config;
  return 500000;
}
#endif
/* NOLINTEND(readability-identifier-naming,misc-use-internal-linkage) */
