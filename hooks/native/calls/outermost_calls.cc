#include "hooks/native/calls/outermost_calls.h"

#include <Python.h>

#include <utility>

#include "hooks/native/cpython/thread_state.h"

namespace tensortap {
namespace {

// Holds an exception aside, so that Python can be called.
class PendingError {
 public:
  PendingError() { PyErr_Fetch(&type_, &value_, &traceback_); }
  PendingError(const PendingError&) = delete;
  PendingError& operator=(const PendingError&) = delete;
  ~PendingError() {
    if (type_ != nullptr) PyErr_Restore(type_, value_, traceback_);
  }

 private:
  PyObject* type_ = nullptr;
  PyObject* value_ = nullptr;
  PyObject* traceback_ = nullptr;
};

// Calls `function` with the compiler off, so that it isn't compiled as part of the script. Returns
// null if the function raised.
template <typename... Objects>
PyRef CallListener(PyObject* set_compiler, PyObject* function, Objects... objects) {
  PyRef compiler;
  PyRef result;
  try {
    compiler = Call(set_compiler, Py_None);
    result = Call(function, objects...);
  } catch (const PythonError&) {
    result = {};
  }
  if (compiler != nullptr && !compiler.is_none()) {
    const PendingError pending;
    Py_XDECREF(PyObject_CallOneArg(set_compiler, compiler));
    PyErr_Clear();
  }
  return result;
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
