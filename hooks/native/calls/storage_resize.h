// Tells the MemoryMap when one of torch's storages gets other memory. FSDP frees and gathers a
// parameter by resizing its storage, and the tensors on that storage live through both.
#pragma once

#include <Python.h>

#include "hooks/native/calls/hook_context.h"
#include "hooks/native/cpython/patch.h"

namespace tensortap {

// The invocation's first argument is the storage.
PyObject* HandleStorageResize(HookContext& context, const Invocation& invocation);

}  // namespace tensortap
