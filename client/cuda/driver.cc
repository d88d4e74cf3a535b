#include "client/cuda/driver.h"

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace tensortap::cuda {

Handle FindDriverFunction(const char* name) {
  void* const library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) throw std::runtime_error("libcuda.so.1 is not loaded");
  void* const function = dlsym(library, name);
  if (function == nullptr) throw std::runtime_error(std::string("the driver has no ") + name);
  return function;
}

void ThrowDriverError(const char* name, int result) {
  const char* text = nullptr;
  DriverFunction<int, const char**>("cuGetErrorString").Try(result, &text);
  throw std::runtime_error(std::string(name) + " failed: " +
                           (text == nullptr ? "error " + std::to_string(result) : text));
}

}  // namespace tensortap::cuda
