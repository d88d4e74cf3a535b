// A program that uses ACL, driven by the tests one line at a time.

#pragma once

#include "test/ascend/sim/acl.h"

#ifdef __cplusplus
extern "C" {
#endif

// The functions as a host reaches them. Null for one that it can't find.
// NOLINTBEGIN(modernize-redundant-void-arg): this is C.
struct HostFunctions {
  aclError (*init)(const char*);
  aclError (*finalize)(void);
  aclError (*init_dump)(void);
  aclError (*set_dump)(const char*);
  aclError (*finalize_dump)(void);
  aclError (*set_device)(int32_t);
  aclError (*synchronize)(void);
  aclError (*register_callback)(acldumpCallback, int32_t);
  void (*unregister_callback)(void);
  const char* (*request)(const char*, const char*);
  // Only in the MindSpore-like host. They return whether a hook was called.
  int (*begin_step)(uint32_t device, int kernel_by_kernel, const char* const* names, int count);
  int (*end_step)(void);
};
// NOLINTEND(modernize-redundant-void-arg)

// Each host defines this. It is called once, before the first command.
struct HostFunctions FindHostFunctions(void);

// Runs a command whose words are separated by tabs, and answers with JSON on one line. The answer
// lasts until the thread's next command.
const char* HostCommand(const char* line);

#ifdef __cplusplus
}
#endif
