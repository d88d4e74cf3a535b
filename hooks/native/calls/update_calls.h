// Tells Python of the calls that update a model, such as an optimizer's step or gradient clipping.
//
// A framework's own step hooks would not do. A compiler traces them, so they break its graph, and
// adding or removing one makes it compile again.
#pragma once

#include <Python.h>

#include "hooks/native/calls/hook_context.h"
#include "hooks/native/calls/stack_table.h"
#include "hooks/native/cpython/patch.h"
#include "hooks/native/cpython/py_ref.h"

namespace tensortap {

// The listener's functions run as our own code, so their errors don't reach the user.
struct UpdateListener {
  PyRef function;  // This is the function whose calls are intercepted.
  // This takes a list of the call's arguments and a dict of its keywords, and may replace their
  // items. It returns None, or a function that takes whether the call returned, and its result.
  PyRef before;
  // See CompilerPause. If this is None, calls are not reported while the compiler is on.
  PyRef set_compiler;
};

PyObject* HandleUpdateCall(HookContext& context, StackTable& stacks, const UpdateListener& listener,
                           const Invocation& invocation);

}  // namespace tensortap
