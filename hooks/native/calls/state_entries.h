// Provides the native functions with which tensortap/_state writes the entries of state.json.
#pragma once

#include <Python.h>

#include <string>

#include "hooks/native/calls/hook_context.h"
#include "hooks/native/calls/stack_table.h"
#include "hooks/native/cpython/py_ref.h"

namespace tensortap {

// Measures the tensors in `value` now. The result may replace `value` in an entry of this step.
PyRef DescribeState(HookContext& context, PyObject* value, TensorDescriber::Content content);

// Returns a list of what DescribeState gives for each value. `pairs` yields a value and whether it
// is a weight. The host's tensors are measured in batches, so nothing may write to them meanwhile.
PyRef DescribeStates(HookContext& context, PyObject* pairs);

// Sends the dict `members` as an entry, with the caller's stack. Its tensors are measured now.
void SendState(HookContext& context, StackTable& stacks, const std::string& name,
               PyObject* members);

}  // namespace tensortap
