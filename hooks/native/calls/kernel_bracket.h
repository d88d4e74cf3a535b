// At level L2, has the device's kernels dumped during the API call that the config names.
#ifndef TENSORTAP_HOOKS_NATIVE_CALLS_KERNEL_BRACKET_H_
#define TENSORTAP_HOOKS_NATIVE_CALLS_KERNEL_BRACKET_H_

#include <Python.h>

#include "client/tensortap.h"
#include "hooks/native/calls/reporter.h"
#include "hooks/native/cpython/py_ref.h"

namespace tensortap {

class KernelBracket {
 public:
  // `set_in_api` takes a bool, and turns the dump on or off.
  KernelBracket(Reporter& reporter, PyObject* support, PyObject* set_in_api);

  // Call both inside Reporter::Internally. If the config names the backward call, BeforeCall
  // returns a mark to pass to AfterCall. A null `result` means that the call raised.
  PyRef BeforeCall(const tt_call& forward);
  void AfterCall(const tt_call& forward, PyObject* mark, PyObject* result);

 private:
  void Switch(const tt_call& call, bool is_on);

  Reporter& reporter_;
  PyRef set_in_api_;
  PyRef mark_graph_;
  PyRef hook_around_backward_;
};

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_NATIVE_CALLS_KERNEL_BRACKET_H_
