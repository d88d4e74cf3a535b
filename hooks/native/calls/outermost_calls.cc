#include "hooks/native/calls/outermost_calls.h"

#include <Python.h>

#include <utility>

#include "hooks/native/cpython/compiler_pause.h"
#include "hooks/native/cpython/thread_state.h"

namespace tensortap {
namespace {

// Calls `function` with the compiler off. Returns null if the function raised.
template <typename... Objects>
PyRef CallListener(PyObject* set_compiler, PyObject* function, Objects... objects) {
  const CompilerPause pause(set_compiler);
  try {
    return Call(function, objects...);
  } catch (const PythonError&) {
    return {};
  }
}

PyObject* Handle(const OutermostListener& listener, const Invocation& invocation) {
  ThreadState& thread = ThisThread();
  PyObject* const module = invocation.arguments().First();
  if (thread.inside_model || thread.internal || module == nullptr) return invocation.Proceed();
  const PyRef is_model = CallListener(listener.set_compiler, listener.before, module);
  if (is_model == nullptr) return nullptr;
  if (is_model.get() != Py_True) return invocation.Proceed();

  thread.inside_model = true;
  PyRef result = PyRef::Adopt(invocation.Proceed());
  thread.inside_model = false;
  const PendingError pending;
  PyObject* const returned = result == nullptr ? Py_False : Py_True;
  if (CallListener(listener.set_compiler, listener.after, module, returned) == nullptr)
    return nullptr;
  return result.Release();
}

}  // namespace

void WatchOutermostCalls(Patch& patch, OutermostListener listener) {
  patch.SetObserver([listener = std::move(listener)](const Invocation& invocation) {
    return Handle(listener, invocation);
  });
}

}  // namespace tensortap
