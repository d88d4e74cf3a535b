// Turns the thread's compiler off while it lives, so that our Python code is not compiled as part
// of the script. It never raises, and leaves a pending exception as it is.
#pragma once

#include <Python.h>

#include <utility>

#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/cpython/thread_state.h"

namespace tensortap {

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

class CompilerPause {
 public:
  // `set_compiler` sets the thread's compiler, or None, and returns the previous one. If it is
  // None, nothing is paused.
  explicit CompilerPause(PyObject* set_compiler) : set_compiler_(set_compiler) {
    if (set_compiler != Py_None) compiler_ = Set(Py_None);
  }
  CompilerPause(const CompilerPause&) = delete;
  CompilerPause& operator=(const CompilerPause&) = delete;
  ~CompilerPause() {
    if (compiler_ != nullptr && !compiler_.is_none()) Set(compiler_);
  }

 private:
  // The call is marked as ours, so that no hook takes it for the border of a compiled region.
  PyRef Set(PyObject* compiler) const {
    const PendingError pending;
    const bool was_internal = std::exchange(ThisThread().internal, true);
    PyRef previous = PyRef::Adopt(PyObject_CallOneArg(set_compiler_, compiler));
    ThisThread().internal = was_internal;
    PyErr_Clear();
    return previous;
  }

  PyObject* set_compiler_;
  PyRef compiler_;
};

}  // namespace tensortap
