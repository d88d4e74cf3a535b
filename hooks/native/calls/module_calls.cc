#include "hooks/native/calls/module_calls.h"

#include <memory>
#include <span>

#include "hooks/native/cpython/callback.h"
#include "hooks/native/cpython/thread_state.h"

namespace tensortap {

ModuleCalls::ModuleCalls(HookContext& context, StackTable& stacks, Autograd& autograd,
                         PyObject* callbacks)
    : context_(context),
      stacks_(stacks),
      autograd_(autograd),
      parameters_(context, autograd),
      tokens_(context),
      hook_around_body_(Attribute(callbacks, "hook_around_body")) {}

void ModuleCalls::Add(PyObject* module, CallName& name) {
  Module& entry = EntryFor(module);
  if (entry.name == nullptr) entry.name = &name;  // A shared module keeps its first name.
}

void ModuleCalls::OnEachCall(PyObject* module, std::function<void()> action) {
  EntryFor(module).before_call = std::move(action);
}

PyObject* ModuleCalls::Handle(const Invocation& invocation) {
  const ThreadState& thread = ThisThread();
  PyObject* const module = invocation.arguments().First();
  const Module* const entry = thread.internal ? nullptr : Find(module);
  if (entry == nullptr) return invocation.Proceed();

  // The entry's fields are copied, since another thread may replace the modules while this thread
  // runs Python.
  CallName* const name = entry->name;
  if (const std::function<void()> action = entry->before_call) context_.Internally(action);
  if (name == nullptr || thread.compiler_active) return invocation.Proceed();
  if (context_.recording()) return Record(invocation, *name);
  name->NextIndex(context_.step_serial());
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

PyObject* ModuleCalls::Record(const Invocation& invocation, CallName& name) {
  RunningCall call;
  call.module = invocation.arguments().First();
  call.name = &name;
  PyRef unhook;
  context_.Internally([&] {
    const StackNode& stack = stacks_.Capture();
    if (IsHidden(context_, stack)) return;
    call.stack = &stack;
    call.caller = PyEval_GetFrame();
    context_.Guarded(
        [&] { call.rows = tokens_.Begin(name.text, invocation.arguments().WithoutFirst()); });
    if (!records_calls_) return;
    if (autograd_.HasHooks(call.module)) {
      unhook = HookAroundBody(call);
    } else {
      Begin(call, invocation.arguments().WithoutFirst());
    }
  });
  if (call.stack == nullptr) return invocation.Proceed();

  ThreadState& thread = ThisThread();
  const void* const enclosing = std::exchange(thread.module_call, &call);
  PyObject* const result = invocation.Proceed();
  thread.module_call = enclosing;

  context_.Internally([&] {
    if (unhook != nullptr) Call(unhook);
    End(call, result);
    EndRows(call, result);
  });
  return result;
}

// Other threads and recursive calls fire these hooks too, perhaps after `call` is gone.
PyRef ModuleCalls::HookAroundBody(RunningCall& call) {
  using Values = std::span<PyObject* const>;
  const auto applies = [running = &call](Values values) {
    const ThreadState& thread = ThisThread();
    return thread.module_call == running && !thread.compiler_active && values.size() == 3 &&
           values[0] == running->module;
  };
  const PyRef before = MakeCallback([this, applies, running = &call](Values values) {
    if (!applies(values) || running->outer || !context_.recording()) return;
    context_.Internally([&] {
      Begin(*running, {.positional = ItemsOf(values[1]),
                       .keyword_dict = PyDict_Check(values[2]) != 0 ? values[2] : nullptr});
    });
  });
  const PyRef after = MakeCallback([this, applies, running = &call](Values values) {
    if (applies(values)) context_.Internally([&] { End(*running, values[2]); });
  });
  return Call(hook_around_body_, call.module, before, after);
}

void ModuleCalls::Begin(RunningCall& call, const Arguments& arguments) {
  EnterCall(context_, *call.name, *call.stack, arguments, call.forward);
  call.outer = std::exchange(ThisThread().nesting, {.step_serial = call.forward.step_serial,
                                                    .name = call.forward.call.name,
                                                    .index = call.forward.call.index,
                                                    .frame = call.caller,
                                                    .stack = call.stack});
  call.watch = autograd_.WatchModule(arguments);
}

void ModuleCalls::End(RunningCall& call, PyObject* result) {
  if (!call.outer) return;
  ThisThread().nesting = *std::exchange(call.outer, std::nullopt);
  const std::unique_ptr<Autograd::CallWatch> watch = std::move(call.watch);
  if (!context_.IsRecording(call.forward.step_serial)) return;
  const tt_call& forward = call.forward.call;
  const PyRef parameters = autograd_.ParametersOf(call.module);
  ExitCall(context_, call.forward, result, TensorDescriber::Content::kMeaningful, parameters);
  parameters_.Watch(forward.name, parameters);
  if (result != nullptr && watch != nullptr) watch->WatchResult(forward, result);
}

// Unlike the call's record, the rows cover the module's hooks too, as the next module sees those.
void ModuleCalls::EndRows(const RunningCall& call, PyObject* result) {
  tokens_.End(call.rows, result);
  if (!TokenRows::WantsDescription(call.rows)) return;
  // A hook may have sharded or offloaded the weights again.
  const PyRef parameters =
      autograd_.HasHooks(call.module) ? PyRef() : autograd_.ParametersOf(call.module);
  tokens_.DescribeModule(call.rows, call.module, parameters, call.stack->stack_id);
}

}  // namespace tensortap
