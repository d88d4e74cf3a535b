// Sends the records of the kernels and library calls in a compiler's generated program. Python
// knows that program, and so it says which values each launch reads and writes.
#pragma once

#include <Python.h>

#include <cstdint>

#include "client/tensortap.h"
#include "hooks/native/calls/call_names.h"
#include "hooks/native/calls/hook_context.h"
#include "hooks/native/cpython/py_ref.h"

namespace tensortap {

// Returns the object that tells EnterLaunch where a program was run. `region` is the forward call
// of the enclosing compiled region, and its name is 0 if there is none.
PyRef LaunchOrigin(const tt_call& region, bool recomputes);

// `frames` has a tuple of a file, a line, a function and a source line for each frame, outermost
// first. Returns the stack's id.
std::uint32_t DefineStack(tt_session* session, PyObject* frames);

struct Launch {
  CallName& name;
  PyObject* origin;
  std::uint32_t stack;
  bool is_backward;
  PyObject* modules;  // This is a tuple of the names of the modules whose work the launch does.
};

// Begins a launch's record. `inputs` is called as our own code, and returns a tuple of arguments
// and a dict of keywords. Returns the object to give to ExitLaunch, or None.
PyRef EnterLaunch(HookContext& context, const Launch& launch, PyObject* inputs);

// Ends the record. `outputs` returns a tuple of results, or is None if the launch gave none.
void ExitLaunch(HookContext& context, PyObject* entered, PyObject* outputs);

}  // namespace tensortap
