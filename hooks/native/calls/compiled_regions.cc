#include "hooks/native/calls/compiled_regions.h"

#include <utility>

#include "hooks/native/calls/kernel_launches.h"
#include "hooks/native/cpython/compiler_pause.h"
#include "hooks/native/cpython/job_error.h"
#include "hooks/native/cpython/thread_state.h"

namespace tensortap {

// Dynamo's wrapper turns the compiler on, and then calls the user's function through `fn`.
CompiledRegions::CompiledRegions(HookContext& context, StackTable& stacks, CallNames& names,
                                 Autograd& autograd)
    : context_(context),
      stacks_(stacks),
      names_(names),
      autograd_(autograd),
      diversion_{.variable = "fn", .handler = [this](PyObject* callee, const Invocation& call) {
                   return CanBegin() ? OrJobError(Record(callee, call.arguments(), call))
                                     : call.Proceed();
                 }} {}

void CompiledRegions::set_listener(PyObject* listener) {
  set_compiler_ = Attribute(listener, "set_compiler");
  listener_ = PyRef::Share(listener);
}

bool CompiledRegions::BeforeCompiling() {
  if (ThisThread().compiled_region != nullptr) return true;
  if (!CanBegin() || ThisThread().compiler_active) return false;
  bool is_diverted = false;
  context_.Internally([&] {
    auto* const caller = reinterpret_cast<PyObject*>(PyEval_GetFrame());
    if (caller == nullptr) return;
    const PyRef wrapper = CallMethod(listener_, Interned("find_wrapper"), caller);
    if (wrapper.is_none()) return;
    DivertNextCall(wrapper, diversion_);
    is_diverted = true;
  });
  return is_diverted;
}

bool CompiledRegions::CanBegin() const {
  return IsWanted() && ThisThread().compiled_region == nullptr;
}

PyObject* CompiledRegions::HandleCompiledObject(const Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  if (arguments.positional.empty()) return invocation.Proceed();
  return Record(arguments.First(), arguments.WithoutFirst(), invocation);
}

PyRef CompiledRegions::FindProgramRunner() {
  PyRef runner;
  if (!IsWanted()) return runner;
  context_.Internally([&] { runner = CallMethod(listener_, Interned("find_program_runner")); });
  return runner.is_none() ? PyRef() : runner;
}

PyObject* CompiledRegions::HandleProgram(const Invocation& invocation) {
  ThreadState& thread = ThisThread();
  // A compiler that is on would compile our probes, and a tape has no place for their records.
  if (!IsWanted() || thread.compiler_active || context_.tape().IsTaping()) {
    return invocation.Proceed();
  }
  PyRef finish;
  context_.Internally([&] {
    const CompiledRegion* const region = thread.compiled_region;
    const tt_call parent = region == nullptr ? tt_call{} : region->forward.call;
    const bool recomputes = (stacks_.Capture().flags & kFrameRecomputes) != 0;
    finish = CallMethod(listener_, Interned("begin_program"), invocation.arguments().First(),
                        region == nullptr ? Py_None : region->progress.get(),
                        LaunchOrigin(parent, recomputes));
  });
  if (finish == nullptr || finish.is_none()) return invocation.Proceed();

  // The program's library calls have records of their own, so they are not also API calls.
  thread.inside_api = true;
  PyObject* const result = invocation.Proceed();
  thread.inside_api = false;
  context_.Internally([&] { Call(finish); });
  return result;
}

void CompiledRegions::CutShort() {
  CompiledRegion* const region = std::exchange(ThisThread().compiled_region, nullptr);
  if (region == nullptr || !context_.IsRecording(region->forward.step_serial)) return;
  context_.NoteUnseen(kUnrecordedRegion, region->stack->users_stack_id);
  ExitCall(context_, region->forward, nullptr, TensorDescriber::Content::kMeaningful, nullptr);
}

bool CompiledRegions::IsWanted() const {
  const ThreadState& thread = ThisThread();
  if (listener_ == nullptr || !context_.recording() || thread.internal || thread.inside_api) {
    return false;
  }
  const int level = tt_get_setting(context_.session(), TT_SETTING_LEVEL);
  return (level == TT_LEVEL_MODULES || level == TT_LEVEL_APIS || level == TT_LEVEL_MIX) &&
         tt_get_setting(context_.session(), TT_SETTING_TASK) != TT_TASK_FREE_BENCHMARK;
}

PyObject* CompiledRegions::Record(PyObject* callee, const Arguments& arguments,
                                  const Invocation& invocation) {
  CompiledRegion region;
  const auto uncompiled = [this](const auto& work) {
    // Under `fullgraph`, Dynamo turns itself off and on in C, so `compiler_active` may be outdated.
    const CompilerPause pause(set_compiler_);
    context_.Internally(work);
  };
  uncompiled([&] { Begin(region, callee, arguments); });
  if (region.forward.step_serial == 0) return invocation.Proceed();

  ThreadState& thread = ThisThread();
  thread.compiled_region = &region;
  PyObject* const result = invocation.Proceed();
  const bool is_open = std::exchange(thread.compiled_region, nullptr) == &region;
  uncompiled([&] {
    if (is_open && context_.IsRecording(region.forward.step_serial)) End(region, result);
    region = {};  // Freeing these objects may run Python.
  });
  return result;
}

void CompiledRegions::Begin(CompiledRegion& region, PyObject* callee, const Arguments& arguments) {
  region.stack = &stacks_.Capture();
  if (IsHidden(context_, *region.stack)) return;
  PyObject* const first = arguments.First();
  region.progress =
      CallMethod(listener_, Interned("begin_region"), callee, first == nullptr ? Py_None : first);
  CallName& name = names_.Find(TT_NAME_EXTRA, ToText(Attribute(region.progress, "name")));
  EnterCall(context_, name, *region.stack, arguments, region.forward);
  region.watch = autograd_.WatchModule(arguments);
}

void CompiledRegions::End(CompiledRegion& region, PyObject* result) {
  ExitCall(context_, region.forward, result, TensorDescriber::Content::kMeaningful, nullptr);
  if (const PyRef sentence = Attribute(region.progress, "unseen"); !sentence.is_none()) {
    context_.NoteUnseen(ToText(sentence), region.stack->users_stack_id);
  }
  if (result != nullptr && region.watch != nullptr) {
    region.watch->WatchResult(region.forward.call, result);
  }
}

}  // namespace tensortap
