// Provides the native functions that the training checks in tensortap/_checks use.
#pragma once

#include <Python.h>

#include <string_view>

#include "client/tensortap.h"
#include "hooks/native/calls/hook_context.h"
#include "hooks/native/cpython/arguments.h"
#include "hooks/native/cpython/py_ref.h"

namespace tensortap {

// Sends the dict `row` to the daemon. Its tensors are measured now.
void SendCheckRow(HookContext& context, PyObject* row);

// Calls `function` with the tuple `arguments`, without recording it, and returns its result. If the
// function raises, the error goes to the manifest and the result is None.
PyRef CallUnrecorded(HookContext& context, PyObject* function, PyObject* arguments);

// Returns the bytes of a tt_statistics for a plain tensor on the host, or None for any other.
PyRef MeasureNow(HookContext& context, PyObject* tensor);

// Returns the result of `begin(name, index, is_recompute, callable, args, kwargs)`, or null if that
// result is None.
PyRef BeginRerun(PyObject* begin, std::string_view name, const tt_call& call, PyObject* callable,
                 const Arguments& arguments);

}  // namespace tensortap
