// Records calls to a framework's operators. Only the outermost one on a thread is recorded.
#ifndef TENSORTAP_HOOKS_NATIVE_CALLS_API_CALLS_H_
#define TENSORTAP_HOOKS_NATIVE_CALLS_API_CALLS_H_

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <utility>

#include "hooks/native/calls/call_names.h"
#include "hooks/native/calls/forward_call.h"
#include "hooks/native/calls/kernel_bracket.h"
#include "hooks/native/calls/reporter.h"
#include "hooks/native/calls/stack_table.h"
#include "hooks/native/cpython/patch.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {

// tensortap._core.apis.Behaviour has the same numbers.
enum class ApiBehaviour : std::uint8_t {
  kOrdinary = 0,
  kReturnsUninitialised = 1,
  kCollective = 2,  // Works in place, so its output is its arguments, once the work is done.
  kReturningCollective = 3,  // Its output is its result, once the work is done.
  // A `__call__`. Its first argument is left out, and `support.name_receiver` names the call by it.
  kCallsReceiver = 4,
};

struct Api {
  PyObject* callable;  // Kept alive by its patch.
  CallName* name;      // Null if it depends on the call site; `support.name_call` then says.
  ApiBehaviour behaviour;
};

class ApiCalls {
 public:
  ApiCalls(Reporter& reporter, StackTable& stacks, CallNames& names, Autograd& autograd,
           PyObject* support);

  PyObject* Handle(const Api& api, const Invocation& invocation);

  // For a method, such as `wait`, after which an asynchronous work is done unless it returns False.
  PyObject* HandleCompletion(const Invocation& invocation);

  // Set it at most once.
  void set_kernel_bracket(std::unique_ptr<KernelBracket> bracket) { bracket_ = std::move(bracket); }

  // Before each selected call that is no collective, `begin` is called as BeginTrial says. What it
  // returns is called with the result, and gives the result that the user gets.
  void set_trials(PyObject* begin) { begin_trial_ = PyRef::Share(begin); }

  // Gives up on the works that nobody has waited for.
  void ForgetWorks() { awaited_.clear(); }

 private:
  struct Collective {
    ForwardCall forward;
    PyRef output;
    PyRef works;  // A tuple, which keeps the keys of `awaited_` alive.
    std::size_t unfinished = 0;
  };

  [[nodiscard]] bool IsTried(const Api& api, const tt_call& call) const;
  CallName* NameAt(const Api& api, const StackNode& stack);
  CallName* NameBy(PyObject* naming, PyObject* callee);
  // False if the call's work is not done, so that its record has yet to end.
  bool Exit(const Api& api, const Arguments& arguments, ForwardCall& forward, PyObject* result);
  void WatchResult(const Api& api, ForwardCall& forward, Autograd::CallWatch* watch,
                   PyObject* result);
  bool ExitCollective(PyRef output, ForwardCall& forward, PyObject* result);

  Reporter& reporter_;
  StackTable& stacks_;
  CallNames& names_;
  Autograd& autograd_;
  PyRef name_call_;
  PyRef name_receiver_;
  PyRef works_of_;
  PyRef begin_trial_;                       // Only under the task free_benchmark.
  std::unique_ptr<KernelBracket> bracket_;  // Only at level L2.
  std::unordered_map<PyObject*, std::shared_ptr<Collective>> awaited_;
};

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_NATIVE_CALLS_API_CALLS_H_
