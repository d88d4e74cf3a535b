#include "hooks/native/calls/update_calls.h"

#include <utility>

#include "hooks/native/cpython/compiler_pause.h"
#include "hooks/native/cpython/copied_arguments.h"
#include "hooks/native/cpython/recursion_allowance.h"
#include "hooks/native/cpython/thread_state.h"

namespace tensortap {
namespace {

// This is true while a call is entered for the second time, with the listener's arguments.
constinit thread_local bool is_reentering = false;

bool AreSame(const Arguments& arguments, const CopiedArguments& copy) {
  bool are_same = true;
  Py_ssize_t index = 0;
  arguments.ForEachPositional([&](PyObject* value) {
    are_same &= index < PyList_GET_SIZE(copy.positional.get()) &&
                PyList_GET_ITEM(copy.positional.get(), index) == value;
    ++index;
  });
  arguments.ForEachKeyword([&](PyObject* key, PyObject* value) {
    are_same &= PyDict_GetItem(copy.keywords, key) == value;
  });
  return are_same;
}

// Runs `work` as our own code, and keeps the compiler from compiling that code.
template <typename Work>
void Uncompiled(HookContext& context, PyObject* set_compiler, const Work& work) {
  const CompilerPause pause(ThisThread().compiler_active ? set_compiler : Py_None);
  context.Internally(work);
}

PyObject* CallAgain(PyObject* function, PyObject* positional, PyObject* keywords) {
  const RecursionAllowance users_own(-RecursionAllowance::kForHooks,
                                     -RecursionAllowance::kForHooks);
  is_reentering = true;
  PyObject* const result = RunPython([&] { return PyObject_Call(function, positional, keywords); });
  is_reentering = false;
  return result;
}

}  // namespace

PyObject* HandleUpdateCall(HookContext& context, StackTable& stacks, const UpdateListener& listener,
                           const Invocation& invocation) {
  const ThreadState& thread = ThisThread();
  if (std::exchange(is_reentering, false) || thread.internal ||
      (thread.compiler_active && listener.set_compiler.is_none())) {
    return invocation.Proceed();
  }

  PyRef after;
  CopiedArguments copy;
  PyRef new_positional;
  Uncompiled(context, listener.set_compiler, [&] {
    // A compiler or a tracer makes this call with stand-ins for the tensors.
    if ((stacks.Capture().flags & kFrameHidesCalls) != 0) return;
    copy = CopyOf(invocation.arguments());
    after = Call(listener.before, copy.positional, copy.keywords);
    if (!AreSame(invocation.arguments(), copy)) {
      new_positional = PyRef::Checked(PyList_AsTuple(copy.positional));
    }
  });

  PyObject* const result = new_positional == nullptr
                               ? invocation.Proceed()
                               : CallAgain(listener.function, new_positional, copy.keywords);
  if (after != nullptr && !after.is_none()) {
    Uncompiled(context, listener.set_compiler, [&] {
      result == nullptr ? Call(after, Py_False, Py_None) : Call(after, Py_True, result);
    });
  }
  return result;
}

}  // namespace tensortap
