// Intercepts one call that a running Python function is about to make.
//
// A Patch lasts for ever, and keeps its callable alive. That doesn't suit a closure which holds the
// user's model, of which a program may make any number. A diversion instead replaces the callee in
// one of the frame's variables, and puts the callee back as the call begins. It adds no frame.
#pragma once

#include <Python.h>

#include <functional>

#include "hooks/native/cpython/patch.h"

namespace tensortap {

struct CallDiversion {
  const char* variable;
  // This returns what Invocation::Proceed returned, and must not throw.
  std::function<PyObject*(PyObject* callee, const Invocation&)> handler;
};

// Diverts the next call that `frame` makes through the variable. `diversion` must never be freed.
void DivertNextCall(PyObject* frame, const CallDiversion& diversion);

}  // namespace tensortap
