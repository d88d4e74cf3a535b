// Records calls to the modules of a model.
//
// The framework's own call function is intercepted, so nothing is put on the modules: they pickle,
// copy, compile and take their fast paths as they do without us. A module that already has hooks
// gets two more during each call, because its record must cover only its body, between its hooks.
#pragma once

#include <Python.h>

#include <functional>
#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>

#include "hooks/native/calls/call_names.h"
#include "hooks/native/calls/forward_call.h"
#include "hooks/native/calls/hook_context.h"
#include "hooks/native/calls/parameter_watch.h"
#include "hooks/native/calls/stack_table.h"
#include "hooks/native/calls/token_rows.h"
#include "hooks/native/cpython/patch.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {

class ModuleCalls {
 public:
  ModuleCalls(HookContext& context, StackTable& stacks, Autograd& autograd, PyObject* callbacks);

  // Modules are held weakly.
  void Add(PyObject* module, CallName& name);
  // Makes `action` run before each call of `module`, whether recording is on or not.
  void OnEachCall(PyObject* module, std::function<void()> action);
  void Remove(PyObject* module) { EntryFor(module).name = nullptr; }
  void Clear() { modules_.clear(); }
  [[nodiscard]] bool empty() const { return modules_.empty(); }

  // The invocation's first argument is the module.
  PyObject* Handle(const Invocation& invocation);

  // If this is false, the modules are intercepted only for the sake of their tokens' rows.
  void set_records_calls(bool records_calls) { records_calls_ = records_calls; }
  TokenRows& tokens() { return tokens_; }

  void EndStep() { parameters_.EndStep(); }

 private:
  struct Module {
    PyRef weak_reference;
    CallName* name = nullptr;
    std::function<void()> before_call;
  };

  struct RunningCall {
    PyObject* module = nullptr;
    CallName* name = nullptr;
    const StackNode* stack = nullptr;  // This is null if the call isn't to be recorded.
    const PyFrameObject* caller = nullptr;
    ForwardCall forward;
    TokenRows::Call rows;
    std::optional<Nesting> outer;  // This is set between Begin and End.
    std::unique_ptr<Autograd::CallWatch> watch;
  };

  Module& EntryFor(PyObject* module);
  const Module* Find(PyObject* module);
  PyObject* Record(const Invocation& invocation, CallName& name);
  PyRef HookAroundBody(RunningCall& call);
  // Call these two inside HookContext::Internally. A null `result` means that the body raised.
  void Begin(RunningCall& call, const Arguments& arguments);
  void End(RunningCall& call, PyObject* result);
  void EndRows(const RunningCall& call, PyObject* result);

  HookContext& context_;
  StackTable& stacks_;
  Autograd& autograd_;
  ParameterWatch parameters_;
  TokenRows tokens_;
  bool records_calls_ = true;
  PyRef hook_around_body_;
  std::unordered_map<PyObject*, Module> modules_;
};

}  // namespace tensortap
