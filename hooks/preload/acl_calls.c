/* Intercepts the ACL calls that start and end Ascend's runtime and its dumps, and passes each to
 * the core in hooks/ascend. A process that makes none of these calls never loads the core.
 *
 * Never add aclrtMalloc here, because MindSpore finds CANN by that function's address. */
#define _GNU_SOURCE /* NOLINT(*-identifier*): for RTLD_NEXT. */
#include <dlfcn.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/standard_error.h"
#include "hooks/ascend/acl_lookup.h"
#include "hooks/ascend/host_calls.h"
#include "hooks/preload/preload.h"

#define EXPORT __attribute__((visibility("default")))

enum { kAclInternalError = 500000 };
static const char kCore[] = "libtensortap_ascend.so";

typedef int (*CoreEntry)(const HostCall*);
static atomic_bool we_loaded_core;
static atomic_bool core_is_missing;

static CoreEntry FindCore(void) {
  if (core_is_missing) return NULL;
  /* A core that is already loaded is preferred, even one from another installation, so that the
   * process has only one. */
  void* core = dlopen(kCore, RTLD_NOW | RTLD_NOLOAD);
  if (core == NULL) {
    const char* const own = PreloadLibraryPath();
    const char* const slash = strrchr(own, '/');
    char path[PATH_MAX + sizeof kCore];
    snprintf(path, sizeof path, "%.*s%s", slash == NULL ? 0 : (int)(slash + 1 - own), own, kCore);
    we_loaded_core = true;
    core = dlopen(path, RTLD_NOW);
  }
  const CoreEntry entry =
      core == NULL ? NULL : (CoreEntry)dlsym(core, "tt_ascend_internal_host_call");
  if (entry == NULL && !atomic_exchange(&core_is_missing, true)) {
    dprintf(StandardErrorFd(),
            "tensortap: no kernel will be dumped: %s. Preload the library where it is installed, "
            "as `tensortap preload-path` prints it.\n",
            dlerror());
  }
  return entry;
}

static int Forward(const char* name, HostCall call) {
  call.real = dlsym(RTLD_NEXT, name);
  if (call.real == NULL) {
    dlerror();
    call.real = FindAclFunction(name);
  }
  if (call.real == NULL) {
    dprintf(StandardErrorFd(),
            "tensortap: the program called %s, but no loaded CANN library has that function. "
            "`tensortap doctor` shows what this machine's CANN offers.\n",
            name);
    return kAclInternalError;
  }
  const CoreEntry core = FindCore();
  if (core == NULL) return CallRealFunction(&call);
  if (PythonFollowsTraining()) {
    call.steps = kStepsFromPython;
  } else {
    call.steps = we_loaded_core ? kStepsFromNobody : kStepsFromProgram;
  }
  return core(&call);
}

/* NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage): ACL's names. */
EXPORT int aclInit(const char* config_path) {
  return Forward(__func__, (HostCall){.function = kHostInit, .argument = config_path});
}

EXPORT int aclFinalize(void) { return Forward(__func__, (HostCall){.function = kHostFinalize}); }

EXPORT int aclmdlInitDump(void) { return Forward(__func__, (HostCall){.function = kHostInitDump}); }

EXPORT int aclmdlSetDump(const char* config_path) {
  return Forward(__func__, (HostCall){.function = kHostSetDump, .argument = config_path});
}

EXPORT int aclmdlFinalizeDump(void) {
  return Forward(__func__, (HostCall){.function = kHostFinalizeDump});
}

EXPORT int acldumpRegCallback(const void* callback, int flag) {
  return Forward(__func__,
                 (HostCall){.function = kHostRegisterCallback, .argument = callback, .flag = flag});
}

EXPORT void acldumpUnregCallback(void) {
  Forward(__func__, (HostCall){.function = kHostUnregisterCallback});
}
/* NOLINTEND(readability-identifier-naming,misc-use-internal-linkage) */
