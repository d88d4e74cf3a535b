// Hands an error of the job's own back to the job.
//
// A framework that runs operators in the background reports a failure to whoever uses the device
// next, and may report it only once. If that is one of our hooks, the job would never hear of it.
// So the hook keeps the error, and the thread raises it when it returns to the user's code.
#pragma once

#include <Python.h>

namespace tensortap {

// Keeps the exception for this thread, unless the thread has kept one already. The exception is
// also marked, so that tensortap._core.job_errors recognises it.
void KeepJobError(PyObject* error);

// Returns `result`, which is a new reference or null. If this thread has kept an error and is
// leaving our code, the function instead drops `result`, raises that error and returns null.
PyObject* OrJobError(PyObject* result);

}  // namespace tensortap
