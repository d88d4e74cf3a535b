// Reaches ACL through the dynamic linker, so that LD_PRELOAD comes first. With AS_EXTENSION it
// finds the rest as torch_npu does, by dlsym on a handle.

#include <dlfcn.h>

#include "test/ascend/hosts/host.h"
#include "test/ascend/sim/control.h"

// So that the host also starts with a runtime that lacks one.
#pragma weak aclInit
#pragma weak aclFinalize
#pragma weak aclmdlInitDump
#pragma weak aclmdlSetDump
#pragma weak aclmdlFinalizeDump
#pragma weak aclrtSynchronizeDevice
#pragma weak acldumpRegCallback
#pragma weak acldumpUnregCallback

struct HostFunctions FindHostFunctions(void) {
  struct HostFunctions functions = {
      .init = aclInit,
      .finalize = aclFinalize,
      .init_dump = aclmdlInitDump,
      .set_dump = aclmdlSetDump,
      .finalize_dump = aclmdlFinalizeDump,
      .register_callback = acldumpRegCallback,
      .unregister_callback = acldumpUnregCallback,
      .request = SimRequest,
  };
#ifdef AS_EXTENSION
  void* library = dlopen("libascendcl.so", RTLD_LAZY);
  functions.set_device = (aclError (*)(int32_t))dlsym(library, "aclrtSetDevice");
  functions.synchronize = (aclError (*)(void))dlsym(library, "aclrtSynchronizeDevice");
#else
  functions.set_device = aclrtSetDevice;
  functions.synchronize = aclrtSynchronizeDevice;
#endif
  return functions;
}
