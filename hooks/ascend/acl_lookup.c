#include "hooks/ascend/acl_lookup.h"

#include <dlfcn.h>
#include <stddef.h>

static const char* const kLibraries[kAclLibraryCount] = {
    "libascendcl.so", "libacl_rt.so", "libascend_dump.so", "libmindspore_ascend.so.2"};

/* The lookup uses a handle, since Python loads its extensions' libraries outside the global
 * scope. The handle is never closed, so the functions found through it stay loaded. */
static void* HandleOf(int library) {
  void* const handle = dlopen(kLibraries[library], RTLD_LAZY | RTLD_NOLOAD);
  if (handle == NULL) dlerror();
  return handle;
}

bool IsAclLoaded(void) { return HandleOf(0) != NULL || HandleOf(1) != NULL; }

void* FindInAclLibrary(int library, const char* name) {
  void* const handle = HandleOf(library);
  if (handle == NULL) return NULL;
  void* const function = dlsym(handle, name);
  if (function == NULL) dlerror();
  return function;
}

void* FindAclFunction(const char* name) {
  for (int library = 0; library < kAclLibraryCount; ++library) {
    void* const function = FindInAclLibrary(library, name);
    if (function != NULL) return function;
  }
  return NULL;
}
