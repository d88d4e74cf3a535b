#include "hooks/native/calls/operator_calls.h"

#include <utility>
#include <vector>

#include "hooks/native/cpython/copied_arguments.h"
#include "hooks/native/cpython/job_error.h"
#include "hooks/native/cpython/thread_state.h"

namespace tensortap {
namespace {

using Content = TensorDescriber::Content;

// These are the fields of tensortap._core.operators.Operator, in order.
enum OperatorField : std::uint8_t { kName, kAction, kOutputOf, kIsApi };

// Returns a tuple of the list's items, with None in place of each list or tuple.
PyRef WithoutSequences(PyObject* items) {
  const PyRef list = PyRef::Checked(PyList_New(0));
  ForEachItem(items, [&](PyObject* value) {
    const bool is_sequence = PyList_Check(value) != 0 || PyTuple_Check(value) != 0;
    if (PyList_Append(list, is_sequence ? Py_None : value) != 0) throw PythonError();
  });
  return PyRef::Checked(PyList_AsTuple(list));
}

// A method that is written in C gets its receiver apart from its arguments.
Arguments WithoutReceiver(Arguments arguments) {
  return std::exchange(arguments.self, nullptr) != nullptr ? arguments : arguments.WithoutFirst();
}

}  // namespace

OperatorCalls::OperatorCalls(HookContext& context, StackTable& stacks, CallNames& names,
                             Autograd& autograd, PyObject* callbacks)
    : context_(context),
      stacks_(stacks),
      names_(names),
      autograd_(autograd),
      is_dispatching_(Attribute(callbacks, "is_dispatching")) {}

Patch::Handler OperatorCalls::HandlerFor(PyObject* callee, PyObject* identify, bool has_receiver) {
  // The new `identify` may name them differently. They are freed on return, as that may run Python.
  const auto forgotten = std::exchange(by_receiver_, {});
  const auto known = std::make_shared<Callee>(Callee{.callable = callee,
                                                     .identify = PyRef::Share(identify),
                                                     .has_receiver = has_receiver,
                                                     .identified = nullptr});
  return [this, known](const Invocation& call) { return OrJobError(Handle(*known, call)); };
}

bool OperatorCalls::Records(const StackNode& stack) const {
  const ThreadState& thread = ThisThread();
  if (!enabled_ || thread.inside_api || thread.inside_operator) return false;
  if ((stack.flags & (kFrameHidesCalls | kFrameHidesOperators)) != 0) return false;
  // Only the innermost frame counts, since our wrappers also call the user's code.
  if (stack.site != nullptr && (stack.site->flags & kFrameIsOurs) != 0) return false;
  return is_dispatching_.is_none() || Call(is_dispatching_).get() != Py_True;
}

void OperatorCalls::EndStep() {
  unwaited_.clear();
  // These are freed after the loop, since freeing one may run Python.
  std::vector<std::shared_ptr<const Operator>> dead;
  std::erase_if(by_receiver_, [&](const auto& entry) {
    if (Refers(entry.second->weak_receiver, entry.first)) return false;
    dead.push_back(entry.second);
    return true;
  });
}

PyObject* OperatorCalls::Handle(Callee& callee, const Invocation& invocation) {
  ThreadState& thread = ThisThread();
  const Arguments& passed = invocation.arguments();
  if (!enabled_ || thread.internal || thread.compiler_active ||
      (callee.has_receiver && passed.First() == nullptr)) {
    return invocation.Proceed();
  }
  const Arguments arguments = callee.has_receiver ? WithoutReceiver(passed) : passed;
  const bool is_nested =
      (thread.inside_api || thread.inside_operator) && !unwaited_.contains(arguments.First());
  // Only a callee with a receiver can stand for an API, which another operator doesn't hide.
  if (is_nested && (thread.inside_api || !callee.has_receiver)) return invocation.Proceed();

  RunningCall call;
  bool is_api = false;
  context_.Internally([&] {
    call.called = Identify(callee, passed.First());
    if (call.called->name == nullptr) return;
    is_api = call.called->name->kind == TT_NAME_API;
    if (is_api || !is_nested) Begin(call, arguments);
  });
  bool& is_inside = is_api ? thread.inside_api : thread.inside_operator;
  const bool was_inside = std::exchange(is_inside, is_inside || call.action != Action::kEncloses);
  PyObject* const result = invocation.Proceed();
  is_inside = was_inside;
  if (context_.IsRecording(call.forward.step_serial)) {
    context_.Internally([&] { End(call, arguments, result); });
  }
  return result;
}

std::shared_ptr<const OperatorCalls::Operator> OperatorCalls::Identify(Callee& callee,
                                                                       PyObject* receiver) {
  if (callee.identified != nullptr) return callee.identified;
  if (callee.has_receiver) {
    const auto found = by_receiver_.find(receiver);
    // A new object may have taken a dead receiver's address.
    if (found != by_receiver_.end() && Refers(found->second->weak_receiver, receiver)) {
      return found->second;
    }
  }
  const auto made = std::make_shared<Operator>();
  const PyRef answer = Call(callee.identify, callee.has_receiver ? receiver : callee.callable);
  if (!answer.is_none()) {
    const auto fields = ItemsOf(answer);
    made->name = &names_.Find(fields[kIsApi] == Py_True ? TT_NAME_API : TT_NAME_EXTRA,
                              ToText(fields[kName]));
    made->action = PyRef::Share(fields[kAction]);
    made->output_of = PyRef::Share(fields[kOutputOf]);
  }
  if (!callee.has_receiver) return callee.identified = made;
  made->weak_receiver = PyRef::Checked(PyWeakref_NewRef(receiver, nullptr));
  const auto replaced = std::exchange(by_receiver_[receiver], made);
  return made;
}

void OperatorCalls::Begin(RunningCall& call, const Arguments& arguments) {
  PyRef chosen = call.called->action;
  if (PyLong_Check(chosen.get()) == 0) {
    const auto [positional, keywords] = CopyOf(arguments);
    chosen = Call(chosen, positional, keywords);
    if (chosen.is_none()) return;
  }
  call.action = static_cast<Action>(ToInteger(chosen));
  const StackNode& stack = stacks_.Capture();
  const bool ends_collective = call.action == Action::kWaits &&
                               unwaited_.erase(arguments.First()) != 0 &&
                               (stack.flags & kFrameHidesCalls) == 0;
  CallName& name = *call.called->name;
  const bool is_recorded = name.kind == TT_NAME_API ? !IsHidden(context_, stack) : Records(stack);
  if (!ends_collective && !is_recorded) return;

  if (call.action == Action::kImports) {
    const auto [positional, keywords] = CopyOf(arguments);
    const PyRef shortened = WithoutSequences(positional);
    EnterCall(context_, name, stack, {.positional = ItemsOf(shortened), .keyword_dict = keywords},
              call.forward);
  } else {
    EnterCall(context_, name, stack, arguments, call.forward, InputsOf(call.action));
  }
  call.watch = autograd_.WatchOperator(arguments, call.action == Action::kViews);
}

void OperatorCalls::End(RunningCall& call, const Arguments& arguments, PyObject* result) {
  PyRef output = PyRef::Share(result);
  if (result != nullptr && !call.called->output_of.is_none()) {
    const auto [positional, keywords] = CopyOf(arguments);
    output = Call(call.called->output_of, positional, keywords, result);
  }
  ExitCall(context_, call.forward, output, OutputsOf(call.action), nullptr);
  if (output == nullptr) return;
  if (call.action == Action::kStartsCollective) {
    context_.walker().ForEachTensor(output, [this](PyObject* tensor) { unwaited_.insert(tensor); });
  }
  if (call.watch != nullptr) call.watch->WatchResult(call.forward.call, output);
}

InputContents OperatorCalls::InputsOf(Action action) {
  switch (action) {
    case Action::kViews:
      return {.first = Content::kViewed, .others = Content::kViewed};
    case Action::kFills:
    case Action::kAllocates:
    case Action::kStartsCopy:
      return {.first = Content::kUnread, .others = Content::kMeaningful};
    case Action::kWaits:
      return {.first = Content::kPending, .others = Content::kPending};
    default:
      return {};
  }
}

Content OperatorCalls::OutputsOf(Action action) {
  switch (action) {
    case Action::kViews:
      return Content::kViewed;
    case Action::kAllocates:
      return Content::kUninitialised;
    case Action::kStartsCollective:
    case Action::kStartsCopy:
      return Content::kPending;
    default:
      return Content::kMeaningful;
  }
}

}  // namespace tensortap
