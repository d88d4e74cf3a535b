// Records calls to the modules of a model.
//
// The framework's own call function is intercepted, so nothing is put on the modules: they pickle,
// copy, compile and take their fast paths as they do without us.
#ifndef TENSORTAP_HOOKS_PYTHON_MODULE_CALLS_H_
#define TENSORTAP_HOOKS_PYTHON_MODULE_CALLS_H_

#include <Python.h>

#include <functional>
#include <unordered_map>
#include <utility>

#include "hooks/python/call_names.h"
#include "hooks/python/forward_call.h"
#include "hooks/python/framework.h"
#include "hooks/python/parameter_watch.h"
#include "hooks/python/patch.h"
#include "hooks/python/py_ref.h"
#include "hooks/python/reporter.h"
#include "hooks/python/stack_table.h"

namespace tensortap {

class ModuleCalls {
 public:
  ModuleCalls(Reporter& reporter, StackTable& stacks, Autograd& autograd, PyObject* support);

  // Modules are held weakly. With `has_pre_hooks`, the parameters are looked at after those ran.
  void Add(PyObject* module, CallName& name, bool has_pre_hooks);
  // Has `action` run before each call of `module`, whether recording is on or not.
  void OnEachCall(PyObject* module, std::function<void()> action);
  void Remove(PyObject* module) { EntryFor(module).name = nullptr; }
  void Clear() { modules_.clear(); }
  [[nodiscard]] bool empty() const { return modules_.empty(); }

  // The first argument is the module.
  PyObject* Handle(const Invocation& invocation);

  void EndStep() { parameters_.EndStep(); }

 private:
  struct Module {
    PyRef weak_reference;
    CallName* name = nullptr;
    bool has_pre_hooks = false;
    std::function<void()> before_call;
  };

  Module& EntryFor(PyObject* module);
  const Module* Find(PyObject* module);
  PyObject* Record(const Invocation& invocation, CallName& name, bool has_pre_hooks);
  PyRef WatchParametersAfterPreHooks(PyObject* module, const ForwardCall& forward);

  Reporter& reporter_;
  StackTable& stacks_;
  Autograd& autograd_;
  ParameterWatch parameters_;
  PyRef run_after_pre_hooks_;
  std::unordered_map<PyObject*, Module> modules_;
};

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_PYTHON_MODULE_CALLS_H_
