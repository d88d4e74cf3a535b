// At level L2, dumps the kernels that run during the API call that the config names.
#pragma once

#include <Python.h>

#include "client/tensortap.h"
#include "hooks/native/calls/hook_context.h"
#include "hooks/native/cpython/py_ref.h"

namespace tensortap {

class ApiKernelDump {
 public:
  // `set_in_api` takes a bool, and turns the dump on or off.
  ApiKernelDump(HookContext& context, PyObject* callbacks, PyObject* set_in_api);

  // Call both inside HookContext::Internally. If the config names the backward call, BeforeCall
  // returns a mark to pass to AfterCall. A null `result` means that the call raised.
  PyRef BeforeCall(const tt_call& forward);
  void AfterCall(const tt_call& forward, PyObject* mark, PyObject* result);

 private:
  void Switch(const tt_call& call, bool is_on);

  HookContext& context_;
  PyRef set_in_api_;
  PyRef next_sequence_number_;
  PyRef hook_around_backward_;
};

}  // namespace tensortap
