#include "hooks/python/module_calls.h"

#include <memory>
#include <span>

#include "hooks/python/callback.h"
#include "hooks/python/thread_state.h"

namespace tensortap {
namespace {

bool Refers(PyObject* weak_reference, PyObject* object) {
  return weak_reference != nullptr &&
         reinterpret_cast<PyWeakReference*>(weak_reference)->wr_object == object;
}

}  // namespace

ModuleCalls::ModuleCalls(Reporter& reporter, StackTable& stacks, Autograd& autograd,
                         PyObject* support)
    : reporter_(reporter),
      stacks_(stacks),
      autograd_(autograd),
      parameters_(reporter, autograd),
      run_after_pre_hooks_(Attribute(support, "run_after_pre_hooks")) {}

void ModuleCalls::Add(PyObject* module, CallName& name, bool has_pre_hooks) {
  Module& entry = EntryFor(module);
  if (entry.name != nullptr) return;  // A shared module keeps its first name.
  entry.name = &name;
  entry.has_pre_hooks = has_pre_hooks;
}

void ModuleCalls::OnEachCall(PyObject* module, std::function<void()> action) {
  EntryFor(module).before_call = std::move(action);
}

PyObject* ModuleCalls::Handle(const Invocation& invocation) {
  const ThreadState& thread = ThisThread();
  PyObject* const module = invocation.arguments().First();
  const Module* const entry = thread.internal ? nullptr : Find(module);
  if (entry == nullptr) return invocation.Proceed();

  // Copied, since another thread may replace the modules while this one runs Python.
  CallName* const name = entry->name;
  const bool has_pre_hooks = entry->has_pre_hooks;
  if (const std::function<void()> action = entry->before_call) reporter_.Internally(action);
  if (name == nullptr || thread.compiler_active) return invocation.Proceed();
  if (reporter_.recording()) return Record(invocation, *name, has_pre_hooks);
  name->NextIndex(reporter_.step_serial());
  return invocation.Proceed();
}

ModuleCalls::Module& ModuleCalls::EntryFor(PyObject* module) {
  PyRef weak_reference = PyRef::Checked(PyWeakref_NewRef(module, nullptr));
  Module& entry = modules_[module];
  if (!Refers(entry.weak_reference, module)) {
    entry = {};
    entry.weak_reference = std::move(weak_reference);
  }
  return entry;
}

const ModuleCalls::Module* ModuleCalls::Find(PyObject* module) {
  const auto found = modules_.find(module);
  // A new object may have taken a dead module's address.
  return found != modules_.end() && Refers(found->second.weak_reference, module) ? &found->second
                                                                                 : nullptr;
}

PyObject* ModuleCalls::Record(const Invocation& invocation, CallName& name, bool has_pre_hooks) {
  PyObject* const module = invocation.arguments().First();
  ForwardCall forward;
  Nesting inner;
  std::unique_ptr<Autograd::ModuleWatch> watch;
  PyRef undo_hook;
  reporter_.Internally([&] {
    const StackNode& stack = stacks_.Capture();
    if (IsHidden(reporter_, stack)) return;
    const Arguments arguments = invocation.arguments().WithoutFirst();
    EnterCall(reporter_, name, stack, arguments, forward);
    inner = {.step_serial = forward.step_serial,
             .name = forward.call.name,
             .index = forward.call.index,
             .frame = PyEval_GetFrame(),
             .stack = &stack};
    if (has_pre_hooks) undo_hook = WatchParametersAfterPreHooks(module, forward);
    watch = autograd_.WatchModule(arguments);
  });
  if (forward.step_serial == 0) return invocation.Proceed();

  ThreadState& thread = ThisThread();
  const Nesting outer = std::exchange(thread.nesting, inner);
  PyObject* const result = invocation.Proceed();
  thread.nesting = outer;

  reporter_.Internally([&] {
    if (undo_hook != nullptr) Call(undo_hook);
    const std::unique_ptr<Autograd::ModuleWatch> ending = std::move(watch);
    if (!reporter_.IsRecording(forward.step_serial)) return;
    const PyRef parameters = autograd_.ParametersOf(module);
    ExitCall(reporter_, forward, result, TensorDescriber::Content::kMeaningful, parameters);
    if (undo_hook == nullptr) parameters_.Watch(forward.call.name, parameters);
    parameters_.Announce(forward.call.name);
    if (result != nullptr && ending != nullptr) ending->WatchResult(forward.call, result);
  });
  return result;
}

// FSDP puts the whole parameters in place in a pre-hook, and the shards back in a hook.
PyRef ModuleCalls::WatchParametersAfterPreHooks(PyObject* module, const ForwardCall& forward) {
  const PyRef hook = MakeCallback([this, module, name = forward.call.name,
                                   step = forward.step_serial](std::span<PyObject* const>) {
    if (!reporter_.IsRecording(step) || ThisThread().compiler_active) return;
    reporter_.Internally([&] { parameters_.Watch(name, autograd_.ParametersOf(module)); });
  });
  return Call(run_after_pre_hooks_, module, hook);
}

}  // namespace tensortap
