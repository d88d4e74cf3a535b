#pragma once

#include <dlfcn.h>

namespace tensortap {

// Finds a function of torch's stable C ABI. If this torch lacks the function, the result is false
// and `function` is null.
template <typename Function>
bool FindInTorch(const char* name, Function& function) {
  void* const library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  function = reinterpret_cast<Function>(library == nullptr ? nullptr : dlsym(library, name));
  return function != nullptr;
}

}  // namespace tensortap
