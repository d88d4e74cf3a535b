// Records module calls that ran inside a compiled graph. No hook sees those calls, so the graph
// hands their tensors over as host arrays, and each call is sent once it is over.
#pragma once

#include <Python.h>

#include "hooks/native/calls/hook_context.h"

namespace tensortap {

// Sends a tensortap._core.graph_call.GraphCall, unless recording is off.
void SendGraphCall(HookContext& context, PyObject* call);

}  // namespace tensortap
