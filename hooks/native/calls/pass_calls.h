// Tells tensortap/_state of the calls that run a model or a backward pass. Each call inside a model
// costs only one test of a flag.
#pragma once

#include <Python.h>

#include "hooks/native/calls/hook_context.h"
#include "hooks/native/cpython/patch.h"
#include "hooks/native/cpython/py_ref.h"

namespace tensortap {

struct PassListener {
  // This takes the call's args and kwargs. It returns None to ignore the call, or else a function
  // that takes the call's result and whether the call returned. Errors go to the manifest.
  PyRef before;
  // The listener isn't told of a model's calls inside another call that it did not ignore.
  bool runs_model = false;
  PyRef set_compiler;  // See CompilerPause.
};

// Replaces the listener of `patch`. If `before` is None, the patch is no longer observed.
void WatchPassCalls(HookContext& context, Patch& patch, PassListener listener);

}  // namespace tensortap
