// Records the operators that msprobe leaves out, as extra calls.
//
// An operator hides only other operators. The APIs that it calls are recorded as they are without
// it, so that msprobe's files keep their records and numbers.
#pragma once

#include <Python.h>

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <unordered_set>

#include "hooks/native/calls/call_names.h"
#include "hooks/native/calls/forward_call.h"
#include "hooks/native/calls/hook_context.h"
#include "hooks/native/calls/stack_table.h"
#include "hooks/native/cpython/patch.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {

class OperatorCalls {
 public:
  OperatorCalls(HookContext& context, StackTable& stacks, CallNames& names, Autograd& autograd,
                PyObject* callbacks);

  // Returns the handler for `callee`'s patch. At the first call, `identify(callee)` must return a
  // tensortap._core.operators.Operator, or None if the calls aren't to be recorded. With
  // `has_receiver`, the call's first argument isn't recorded, but stands in place of `callee`.
  Patch::Handler HandlerFor(PyObject* callee, PyObject* identify, bool has_receiver);

  void set_enabled(bool enabled) { enabled_ = enabled; }

  // Returns whether an operator that this thread calls now, from `stack`, is to be recorded. Call
  // this inside HookContext::Internally.
  [[nodiscard]] bool Records(const StackNode& stack) const;

  void EndStep();

 private:
  // tensortap._core.operators.Action has the same numbers, and says what they mean.
  enum class Action : std::uint8_t {
    kComputes = 0,
    kViews = 1,
    kFills = 2,
    kAllocates = 3,
    kImports = 4,
    kStartsCollective = 5,
    kStartsCopy = 6,
    kWaits = 7,
    kEncloses = 8,
  };

  struct Operator {
    CallName* name = nullptr;  // This is null if the operator's calls aren't recorded.
    PyRef action;
    PyRef output_of;
    PyRef weak_receiver;
  };

  struct Callee {
    PyObject* callable;  // The callable's patch keeps it alive.
    PyRef identify;
    bool has_receiver;
    std::shared_ptr<const Operator> identified;
  };

  struct RunningCall {
    std::shared_ptr<const Operator> called;
    Action action = Action::kComputes;
    ForwardCall forward;
    std::unique_ptr<Autograd::CallWatch> watch;
  };

  PyObject* Handle(Callee& callee, const Invocation& invocation);
  std::shared_ptr<const Operator> Identify(Callee& callee, PyObject* receiver);
  void Begin(RunningCall& call, const Arguments& arguments);
  void End(RunningCall& call, const Arguments& arguments, PyObject* result);
  static InputContents InputsOf(Action action);
  static TensorDescriber::Content OutputsOf(Action action);

  HookContext& context_;
  StackTable& stacks_;
  CallNames& names_;
  Autograd& autograd_;
  PyRef is_dispatching_;  // This is None if the framework's dispatcher never calls Python.
  bool enabled_ = false;
  std::unordered_map<PyObject*, std::shared_ptr<const Operator>> by_receiver_;
  // These are the addresses of the recorded collectives' results that nobody has waited for. Such a
  // wait is recorded wherever it happens, because only its record has the collective's values.
  std::unordered_set<const PyObject*> unwaited_;
};

}  // namespace tensortap
