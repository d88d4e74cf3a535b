// Records calls to the operators that msprobe records. Only the outermost call on a thread is
// recorded. A call that msprobe would miss, because of how it is spelt, is recorded as an extra
// call, under the rules of operator_calls.h.
#pragma once

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <utility>

#include "hooks/native/calls/api_kernel_dump.h"
#include "hooks/native/calls/call_names.h"
#include "hooks/native/calls/forward_call.h"
#include "hooks/native/calls/hook_context.h"
#include "hooks/native/calls/operator_calls.h"
#include "hooks/native/calls/stack_table.h"
#include "hooks/native/cpython/patch.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {

// tensortap._core.apis.Behaviour has the same numbers.
enum class ApiBehaviour : std::uint8_t {
  kOrdinary = 0,
  kReturnsUninitialised = 1,
  // The call works in place, so its output is its arguments once its work is done.
  kCollective = 2,
  kReturningCollective = 3,  // The call's output is its result, once its work is done.
  // The API is a `__call__` method. Its first argument is not recorded, but is passed to
  // `callbacks.name_receiver` to name the call.
  kCallsReceiver = 4,
};

struct Api {
  PyObject* callable;  // The callable's patch keeps it alive.
  CallName* name;      // If this is null, `callbacks.name_call` names each call site.
  ApiBehaviour behaviour;
};

class ApiCalls {
 public:
  ApiCalls(HookContext& context, StackTable& stacks, CallNames& names, Autograd& autograd,
           const OperatorCalls& operators, PyObject* callbacks);

  PyObject* Handle(const Api& api, const Invocation& invocation);

  // Handles a method such as `wait`, which ends an asynchronous work unless it returns False.
  PyObject* HandleCompletion(const Invocation& invocation);

  // Call this at most once.
  void set_kernel_dump(std::unique_ptr<ApiKernelDump> kernel_dump) {
    kernel_dump_ = std::move(kernel_dump);
  }

  // Has `begin` called before each selected call that is not a collective, as BeginRerun describes.
  // The function that `begin` returns is given the call's result, and returns what the user gets.
  void set_begin_rerun(PyObject* begin) { begin_rerun_ = PyRef::Share(begin); }

  // Drops the asynchronous works that nobody has waited for.
  void ForgetWorks() { awaited_.clear(); }

 private:
  struct Collective {
    ForwardCall forward;
    PyRef output;
    PyRef works;  // This tuple keeps the keys of `awaited_` alive.
    std::size_t unfinished = 0;
  };

  [[nodiscard]] bool ShouldRerun(const Api& api, const tt_call& call) const;
  CallName* NameAt(const Api& api, const StackNode& stack);
  CallName* NameBy(PyObject* naming, PyObject* callee);
  // Ends the call's record, or returns false if its asynchronous work is not done yet.
  bool Exit(const Api& api, const Arguments& arguments, ForwardCall& forward, PyObject* result);
  void WatchResult(const Api& api, ForwardCall& forward, Autograd::CallWatch* watch,
                   PyObject* result);
  bool ExitCollective(PyRef output, ForwardCall& forward, PyObject* result);

  HookContext& context_;
  StackTable& stacks_;
  CallNames& names_;
  Autograd& autograd_;
  const OperatorCalls& operators_;
  PyRef name_call_;
  PyRef name_receiver_;
  PyRef works_of_;
  PyRef begin_rerun_;                           // Only the task free_benchmark sets this.
  std::unique_ptr<ApiKernelDump> kernel_dump_;  // Only level L2 sets this.
  std::unordered_map<PyObject*, std::shared_ptr<Collective>> awaited_;
};

}  // namespace tensortap
