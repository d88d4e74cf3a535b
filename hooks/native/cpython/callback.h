// Wraps C++ functions as Python callables, for use as a framework's hooks.
#pragma once

#include <Python.h>

#include <functional>
#include <span>

#include "hooks/native/cpython/py_ref.h"

namespace tensortap {

// Returns a callable that runs `function` and returns None, so that as a hook it changes nothing.
// The callable raises only the job's own errors (see job_error.h). `function` must not throw, and
// is destroyed with the callable.
PyRef MakeCallback(std::function<void(std::span<PyObject* const>)> function);

}  // namespace tensortap
