// C++ functions as Python callables, for use as a framework's hooks.
#ifndef TENSORTAP_HOOKS_NATIVE_CPYTHON_CALLBACK_H_
#define TENSORTAP_HOOKS_NATIVE_CPYTHON_CALLBACK_H_

#include <Python.h>

#include <functional>
#include <span>

#include "hooks/native/cpython/py_ref.h"

namespace tensortap {

// The callable returns None, so a hook changes nothing. It raises only an error of the job's own
// (see job_error.h). `function` must not throw, and is destroyed with the callable.
PyRef MakeCallback(std::function<void(std::span<PyObject* const>)> function);

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_NATIVE_CPYTHON_CALLBACK_H_
