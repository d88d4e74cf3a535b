#include "hooks/native/calls/storage_resize.h"

#include <cstdint>
#include <string>

#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/cpython/thread_state.h"

namespace tensortap {
namespace {

std::int64_t Ask(PyObject* storage, const char* method) {
  return ToInteger(Call(Attribute(storage, method)));
}

}  // namespace

PyObject* HandleStorageResize(HookContext& context, const Invocation& invocation) {
  const ThreadState& thread = ThisThread();
  if (thread.internal) return invocation.Proceed();
  PyObject* const storage = invocation.arguments().First();
  std::int64_t before = 0;
  context.Internally([&] { before = Ask(storage, "nbytes"); });
  PyObject* const result = invocation.Proceed();
  if (result == nullptr) return nullptr;

  context.Internally([&] {
    MemoryMap& memory = context.memory();
    const auto key = static_cast<std::uintptr_t>(ToInteger(Attribute(storage, "_cdata")));
    const std::int64_t added = Ask(storage, "nbytes") - before;
    if (added != 0) memory.Forget(key);
    // New memory is marked only if we can expect to see the call that fills it.
    if (added <= 0 || !memory.sees_operators() || thread.inside_api || thread.compiler_active) {
      return;
    }
    const std::string device = ToText(Attribute(Attribute(storage, "device"), "type"));
    if (device == "meta") return;
    const Region fresh{.extent = {Ask(storage, "data_ptr") + before, added},
                       .is_on_host = device == "cpu"};
    memory.MarkUnwritten({.identity = {.storage = key}, .region = fresh}, false);
  });
  return result;
}

}  // namespace tensortap
