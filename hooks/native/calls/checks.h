// What the training checks in tensortap/_checks need of the per-call path.
#ifndef TENSORTAP_HOOKS_NATIVE_CALLS_CHECKS_H_
#define TENSORTAP_HOOKS_NATIVE_CALLS_CHECKS_H_

#include <Python.h>

#include <string_view>

#include "client/tensortap.h"
#include "hooks/native/calls/reporter.h"
#include "hooks/native/cpython/arguments.h"
#include "hooks/native/cpython/py_ref.h"

namespace tensortap {

// `row` is a dict. Its tensors are measured now.
void SendCheckRow(Reporter& reporter, PyObject* row);

// Calls `function` with the tuple `arguments`, unrecorded, and returns its result. If it raises,
// that is reported and the result is None.
PyRef CallAside(Reporter& reporter, PyObject* function, PyObject* arguments);

// The bytes of a tt_statistics for a plain tensor on the host, or else None.
PyRef MeasureNow(Reporter& reporter, PyObject* tensor);

// Calls `begin(name, index, is_recompute, callable, args, kwargs)`. Null if that returns None.
PyRef BeginTrial(PyObject* begin, std::string_view name, const tt_call& call, PyObject* callable,
                 const Arguments& arguments);

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_NATIVE_CALLS_CHECKS_H_
