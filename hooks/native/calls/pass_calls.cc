#include "hooks/native/calls/pass_calls.h"

#include <unordered_map>
#include <utility>

#include "hooks/native/cpython/compiler_pause.h"
#include "hooks/native/cpython/copied_arguments.h"
#include "hooks/native/cpython/job_error.h"
#include "hooks/native/cpython/thread_state.h"

namespace tensortap {
namespace {

// A watch is never freed, as a call may be running on any thread.
struct Watch {
  HookContext* context = nullptr;
  PassListener listener;
  Patch::Handler observer;
};

PyRef CallWithArguments(PyObject* function, const Arguments& arguments) {
  const auto [positional, keywords] = CopyOf(arguments);
  return Call(function, positional, keywords);
}

template <typename Work>
void RunListener(HookContext& context, const PassListener& listener, const Work& work) {
  const CompilerPause pause(listener.set_compiler);
  context.Internally(work);
}

PyObject* HandleWatchedCall(const Watch& watch, const Invocation& invocation) {
  ThreadState& thread = ThisThread();
  if (thread.internal || (thread.inside_pass && watch.listener.runs_model) ||
      (thread.compiler_active && watch.listener.set_compiler.is_none())) {
    return invocation.Proceed();
  }
  // These are copied, since another thread may replace them while this one runs Python.
  HookContext& context = *watch.context;
  const PassListener listener = watch.listener;
  PyRef after;
  RunListener(context, listener,
              [&] { after = CallWithArguments(listener.before, invocation.arguments()); });
  if (after == nullptr || after.is_none()) return OrJobError(invocation.Proceed());

  const bool was_inside = thread.inside_pass;
  thread.inside_pass = was_inside || listener.runs_model;
  PyObject* const result = invocation.Proceed();
  thread.inside_pass = was_inside;
  RunListener(context, listener, [&] {
    Call(after, result == nullptr ? Py_None : result, result == nullptr ? Py_False : Py_True);
  });
  return OrJobError(result);
}

}  // namespace

void WatchPassCalls(HookContext& context, Patch& patch, PassListener listener) {
  static auto& watches = *new std::unordered_map<const Patch*, Watch>();
  Watch& watch = watches[&patch];
  if (!watch.observer) {
    watch.observer = [&watch](const Invocation& call) { return HandleWatchedCall(watch, call); };
  }
  patch.SetInnerObserver(listener.before.is_none() ? nullptr : &watch.observer);
  watch.context = &context;
  watch.listener = std::move(listener);
}

}  // namespace tensortap
