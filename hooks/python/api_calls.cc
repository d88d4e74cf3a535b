#include "hooks/python/api_calls.h"

#include <utility>

#include "hooks/python/thread_state.h"

namespace tensortap {

ApiCalls::ApiCalls(Reporter& reporter, StackTable& stacks, CallNames& names, Autograd& autograd,
                   PyObject* support)
    : reporter_(reporter),
      stacks_(stacks),
      names_(names),
      autograd_(autograd),
      name_call_(Attribute(support, "name_call")),
      works_of_(Attribute(support, "works_of")) {}

PyObject* ApiCalls::Handle(const Api& api, const Invocation& invocation) {
  ThreadState& thread = ThisThread();
  if (thread.inside_api || thread.internal || thread.compiler_active) return invocation.Proceed();

  ForwardCall forward;
  PyRef graph_mark;
  reporter_.Internally([&] {
    const StackNode& stack = stacks_.Capture();
    if (IsHidden(reporter_, stack)) return;
    if (CallName* name = NameAt(api, stack)) {
      EnterCall(reporter_, *name, stack, invocation.arguments(), forward);
      if (bracket_ != nullptr) graph_mark = bracket_->BeforeCall(forward.call);
    }
  });
  if (forward.step_serial == 0) return invocation.Proceed();

  thread.inside_api = true;
  PyObject* const result = invocation.Proceed();
  thread.inside_api = false;

  if (reporter_.IsRecording(forward.step_serial)) {
    reporter_.Internally([&] {
      if (bracket_ != nullptr) bracket_->AfterCall(forward.call, graph_mark, result);
      Exit(api, invocation.arguments(), forward, result);
    });
  }
  return result;
}

PyObject* ApiCalls::HandleCompletion(const Invocation& invocation) {
  PyObject* const result = invocation.Proceed();
  const ThreadState& thread = ThisThread();
  if (result == nullptr || result == Py_False || thread.internal || thread.compiler_active) {
    return result;
  }
  const auto entry = awaited_.extract(invocation.arguments().First());
  if (entry.empty()) return result;
  Collective& collective = *entry.mapped();
  if (--collective.unfinished == 0 && reporter_.IsRecording(collective.forward.step_serial)) {
    reporter_.Internally([&] {
      ExitCall(reporter_, collective.forward, collective.arguments,
               TensorDescriber::Content::kMeaningful, nullptr);
    });
  }
  return result;
}

CallName* ApiCalls::NameAt(const Api& api, const StackNode& stack) {
  if (api.name != nullptr) return api.name;
  if (stack.site != nullptr) {
    for (const auto& [callable, name] : stack.site->names) {
      if (callable == api.callable) return name;
    }
  }
  auto* const frame = reinterpret_cast<PyObject*>(PyEval_GetFrame());
  const PyRef text = Call(name_call_, frame == nullptr ? Py_None : frame, api.callable);
  CallName* const name = text.is_none() ? nullptr : &names_.Find(TT_NAME_API, ToText(text));
  if (stack.site != nullptr) stack.site->names.emplace_back(api.callable, name);
  return name;
}

void ApiCalls::Exit(const Api& api, const Arguments& arguments, ForwardCall& forward,
                    PyObject* result) {
  if (result != nullptr && api.behaviour == ApiBehaviour::kCollective) {
    ExitCollective(arguments, forward, result);
    return;
  }
  ExitCall(reporter_, forward, result,
           api.behaviour == ApiBehaviour::kReturnsUninitialised
               ? TensorDescriber::Content::kUninitialised
               : TensorDescriber::Content::kMeaningful,
           nullptr);
  if (result != nullptr) autograd_.WatchApiResult(forward.call, result);
}

void ApiCalls::ExitCollective(const Arguments& arguments, ForwardCall& forward, PyObject* result) {
  const PyRef list = PyRef::Checked(PyList_New(0));
  const auto append = [&](PyObject* value) {
    if (PyList_Append(list, value) != 0) throw PythonError();
  };
  arguments.ForEachPositional(append);
  arguments.ForEachKeyword([&](PyObject* /*key*/, PyObject* value) { append(value); });
  PyRef values = PyRef::Checked(PyList_AsTuple(list));

  const PyRef works = Call(works_of_, result);
  if (ItemsOf(works).empty()) {
    ExitCall(reporter_, forward, values, TensorDescriber::Content::kMeaningful, nullptr);
    return;
  }
  const auto collective = std::make_shared<Collective>(
      Collective{.forward = std::move(forward), .arguments = std::move(values), .works = works});
  for (PyObject* work : ItemsOf(works)) {
    if (awaited_.emplace(work, collective).second) ++collective->unfinished;
  }
}

}  // namespace tensortap
