/* Finds functions in the parts of CANN that the process has loaded. It never loads one. */
#ifndef TENSORTAP_HOOKS_ASCEND_ACL_LOOKUP_H_
#define TENSORTAP_HOOKS_ASCEND_ACL_LOOKUP_H_

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

bool IsAclLoaded(void);

/* Each library may have its own copy of a function. These give NULL for one that is absent. */
enum { kAclLibraryCount = 4 };
void* FindInAclLibrary(int library, const char* name);
void* FindAclFunction(const char* name);

#ifdef __cplusplus
}
#endif

#endif /* TENSORTAP_HOOKS_ASCEND_ACL_LOOKUP_H_ */
