/* Finds functions in the CANN libraries that the process has loaded, without loading any. */
#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

bool IsAclLoaded(void);

/* Each library may have its own copy of a function. These return NULL if the function is absent. */
enum { kAclLibraryCount = 4 };
void* FindInAclLibrary(int library, const char* name);
void* FindAclFunction(const char* name);

#ifdef __cplusplus
}
#endif
