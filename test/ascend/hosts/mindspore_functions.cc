// Reaches ACL as MindSpore does, by dlsym on a handle, and calls the step hooks of the library
// that HOOK_TOOL_PATH names.

#include <dlfcn.h>
#include <sys/stat.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "test/ascend/hosts/host.h"
#include "test/ascend/sim/control.h"

static_assert(sizeof(std::string) == sizeof(char*), "MindSpore has the old ABI's strings");

namespace {

using Extras = std::map<uint32_t, void*>;

struct Hooks {
  void (*begin)(uint32_t, int32_t, Extras) = nullptr;
  void (*end)(Extras) = nullptr;
};

Hooks hooks;
int32_t step = 0;

template <typename Function>
void Find(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
}

Hooks LoadHooks() {
  const char* enable = std::getenv("MS_HOOK_ENABLE");
  if (!enable || std::string_view(enable) != "on") return {};
  const char* given = std::getenv("HOOK_TOOL_PATH");
  char path[PATH_MAX];
  struct stat status{};
  Hooks found;
  if (given && realpath(given, path) && std::string_view(path).ends_with(".so") &&
      stat(path, &status) == 0 && S_ISREG(status.st_mode)) {
    if (void* library = dlopen(path, RTLD_LAZY | RTLD_LOCAL)) {
      Find(library, "MS_DbgOnStepBegin", found.begin);
      Find(library, "MS_DbgOnStepEnd", found.end);
    }
  }
  if (found.begin && found.end) return found;
  std::fputs("simulated MindSpore: HOOK_TOOL_PATH is not a .so file with both hooks\n", stderr);
  return {};
}

int BeginStep(uint32_t device, int kernel_by_kernel, const char* const* names, int count) {
  if (step == 0) hooks = LoadHooks();
  const int32_t current = step++;
  if (!hooks.begin) return 0;
  std::vector<std::string> kernels(names, names + count);
  bool is_kernel_by_kernel = kernel_by_kernel;
  hooks.begin(device, current, {{0, &kernels}, {1, &is_kernel_by_kernel}});
  return 1;
}

int EndStep() {
  if (!hooks.end) return 0;
  hooks.end({});
  return 1;
}

}  // namespace

HostFunctions FindHostFunctions() {
  HostFunctions functions{};
  void* library = dlopen("libascendcl.so", RTLD_LAZY | RTLD_LOCAL);
  if (!library) return functions;
  Find(library, "aclInit", functions.init);
  Find(library, "aclFinalize", functions.finalize);
  Find(library, "aclmdlInitDump", functions.init_dump);
  Find(library, "aclmdlSetDump", functions.set_dump);
  Find(library, "aclmdlFinalizeDump", functions.finalize_dump);
  Find(library, "aclrtSetDevice", functions.set_device);
  Find(library, "aclrtSynchronizeDevice", functions.synchronize);
  Find(library, "SimRequest", functions.request);
  // These are this library's own copies.
  functions.register_callback = acldumpRegCallback;
  functions.unregister_callback = acldumpUnregCallback;
  decltype(&SimUseHostRegistration) use_registration = nullptr;
  Find(library, "SimUseHostRegistration", use_registration);
  use_registration(SimOwnRegistration());
  functions.begin_step = BeginStep;
  functions.end_step = EndStep;
  return functions;
}
