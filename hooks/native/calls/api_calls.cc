#include "hooks/native/calls/api_calls.h"

#include <string>
#include <utility>

#include "hooks/native/calls/checks.h"
#include "hooks/native/cpython/thread_state.h"

namespace tensortap {
namespace {

PyRef ValuesOf(const Arguments& arguments) {
  const PyRef list = PyRef::Checked(PyList_New(0));
  const auto append = [&](PyObject* value) {
    if (PyList_Append(list, value) != 0) throw PythonError();
  };
  arguments.ForEachPositional(append);
  arguments.ForEachKeyword([&](PyObject* /*key*/, PyObject* value) { append(value); });
  return PyRef::Checked(PyList_AsTuple(list));
}

bool MayRecord(const ThreadState& thread, bool has_receiver, const Arguments& passed) {
  return !thread.inside_api && !thread.internal && !thread.compiler_active &&
         (!has_receiver || !passed.positional.empty());
}

// An extra call has a flag of its own, because it must not hide the APIs that it calls.
bool& InsideFlagOf(ThreadState& thread, bool is_extra) {
  return is_extra ? thread.inside_operator : thread.inside_api;
}

}  // namespace

ApiCalls::ApiCalls(HookContext& context, StackTable& stacks, CallNames& names, Autograd& autograd,
                   const OperatorCalls& operators, PyObject* callbacks)
    : context_(context),
      stacks_(stacks),
      names_(names),
      autograd_(autograd),
      operators_(operators),
      name_call_(Attribute(callbacks, "name_call")),
      name_receiver_(Attribute(callbacks, "name_receiver")),
      works_of_(Attribute(callbacks, "works_of")) {}

PyObject* ApiCalls::Handle(const Api& api, const Invocation& invocation) {
  ThreadState& thread = ThisThread();
  const bool has_receiver = api.behaviour == ApiBehaviour::kCallsReceiver;
  const Arguments& passed = invocation.arguments();
  if (!MayRecord(thread, has_receiver, passed)) return invocation.Proceed();
  const Arguments arguments = has_receiver ? passed.WithoutFirst() : passed;

  ForwardCall forward;
  bool is_extra = false;
  PyRef graph_mark;
  PyRef rerun;
  std::unique_ptr<Autograd::CallWatch> watch;
  context_.Internally([&] {
    const StackNode& stack = stacks_.Capture();
    if (IsHidden(context_, stack)) return;
    CallName* name = has_receiver ? NameBy(name_receiver_, passed.First()) : NameAt(api, stack);
    if (name == nullptr) return;
    is_extra = name->kind == TT_NAME_EXTRA;
    if (is_extra && !operators_.Records(stack)) return;
    EnterCall(context_, *name, stack, arguments, forward);
    if (kernel_dump_ != nullptr) graph_mark = kernel_dump_->BeforeCall(forward.call);
    if (ShouldRerun(api, forward.call)) {
      rerun = BeginRerun(begin_rerun_, name->text, forward.call, api.callable, passed);
    }
    watch = autograd_.WatchApi(name->text, arguments);
  });
  if (forward.step_serial == 0) return invocation.Proceed();

  bool& is_inside = InsideFlagOf(thread, is_extra);
  is_inside = true;
  PyObject* result = invocation.Proceed();
  is_inside = false;
  if (rerun != nullptr && result != nullptr) {
    context_.Internally([&] { Py_SETREF(result, Call(rerun, result).Release()); });
  }

  if (context_.IsRecording(forward.step_serial)) {
    context_.Internally([&] {
      if (kernel_dump_ != nullptr) kernel_dump_->AfterCall(forward.call, graph_mark, result);
      if (Exit(api, arguments, forward, result)) WatchResult(api, forward, watch.get(), result);
    });
  }
  return result;
}

bool ApiCalls::ShouldRerun(const Api& api, const tt_call& call) const {
  return begin_rerun_ != nullptr && call.wanted != 0 &&
         (api.behaviour == ApiBehaviour::kOrdinary ||
          api.behaviour == ApiBehaviour::kCallsReceiver);
}

void ApiCalls::WatchResult(const Api& api, ForwardCall& forward, Autograd::CallWatch* watch,
                           PyObject* result) {
  if (result == nullptr || api.behaviour == ApiBehaviour::kCollective) return;
  watch != nullptr ? watch->WatchResult(forward.call, result)
                   : autograd_.WatchApiResult(forward.call, result);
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
  if (--collective.unfinished == 0 && context_.IsRecording(collective.forward.step_serial)) {
    context_.Internally([&] {
      ExitCall(context_, collective.forward, collective.output,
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
  CallName* const name = NameBy(name_call_, api.callable);
  if (stack.site != nullptr) stack.site->names.emplace_back(api.callable, name);
  return name;
}

CallName* ApiCalls::NameBy(PyObject* naming, PyObject* callee) {
  auto* const frame = reinterpret_cast<PyObject*>(PyEval_GetFrame());
  const PyRef text = Call(naming, frame == nullptr ? Py_None : frame, callee);
  if (text.is_none()) return nullptr;
  const std::string name = ToText(text);
  return &names_.Find(name.starts_with("Op.") ? TT_NAME_EXTRA : TT_NAME_API, name);
}

bool ApiCalls::Exit(const Api& api, const Arguments& arguments, ForwardCall& forward,
                    PyObject* result) {
  if (result != nullptr && api.behaviour == ApiBehaviour::kCollective) {
    return ExitCollective(ValuesOf(arguments), forward, result);
  }
  if (result != nullptr && api.behaviour == ApiBehaviour::kReturningCollective) {
    // Such a collective leaves its arguments alone, unlike others of the same name.
    for (auto& argument : forward.tensors.arguments) argument.is_target = false;
    return ExitCollective(PyRef::Share(result), forward, result);
  }
  ExitCall(context_, forward, result,
           api.behaviour == ApiBehaviour::kReturnsUninitialised
               ? TensorDescriber::Content::kUninitialised
               : TensorDescriber::Content::kMeaningful,
           nullptr);
  return true;
}

bool ApiCalls::ExitCollective(PyRef output, ForwardCall& forward, PyObject* result) {
  const PyRef works = Call(works_of_, result);
  if (ItemsOf(works).empty()) {
    ExitCall(context_, forward, output, TensorDescriber::Content::kMeaningful, nullptr);
    return true;
  }
  context_.effects().Defer(forward.call, forward.tensors);
  const auto collective = std::make_shared<Collective>(
      Collective{.forward = std::move(forward), .output = std::move(output), .works = works});
  for (PyObject* work : ItemsOf(works)) {
    if (awaited_.emplace(work, collective).second) ++collective->unfinished;
  }
  return false;
}

}  // namespace tensortap
