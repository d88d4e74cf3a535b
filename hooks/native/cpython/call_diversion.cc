#include "hooks/native/cpython/call_diversion.h"

#include <frameobject.h>

#include <cstddef>

#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/cpython/recursion_allowance.h"

namespace tensortap {
namespace {

PyRef VariableOf(PyObject* frame, const char* name) {
  return PyRef::Checked(PyMapping_GetItemString(Attribute(frame, "f_locals"), name));
}

void SetVariable(PyObject* frame, const char* name, PyObject* value) {
  if (PyMapping_SetItemString(Attribute(frame, "f_locals"), name, value) != 0) throw PythonError();
#if PY_VERSION_HEX < 0x030D0000
  // Before Python 3.13, `f_locals` is only a copy of the variables.
  PyFrame_LocalsToFast(reinterpret_cast<PyFrameObject*>(frame), 0);
#endif
}

// `state` is a tuple of the callee and a capsule of the diversion.
PyObject* Enter(PyObject* state, PyObject* const* values, Py_ssize_t count, PyObject* names) {
  const PyRef alive = PyRef::Share(state);
  PyObject* const callee = PyTuple_GET_ITEM(state, 0);
  const auto& diversion =
      *static_cast<CallDiversion*>(PyCapsule_GetPointer(PyTuple_GET_ITEM(state, 1), nullptr));
  try {
    if (auto* const frame = reinterpret_cast<PyObject*>(PyEval_GetFrame())) {
      const PyRef held = VariableOf(frame, diversion.variable);
      if (PyCFunction_Check(held.get()) != 0 && PyCFunction_GET_SELF(held.get()) == state) {
        SetVariable(frame, diversion.variable, callee);
      }
    }
  } catch (const PythonError&) {
    PyErr_Clear();  // The stand-in then stays in the variable, where it still calls the callee.
  }
  const auto original = [&] { return PyObject_Vectorcall(callee, values, count, names); };
  const Arguments arguments{.positional = {values, static_cast<std::size_t>(count)},
                            .keyword_names = names};
  const RecursionAllowance ours(RecursionAllowance::kForHooks, RecursionAllowance::kForHooks);
  return diversion.handler(callee, {arguments, original});
}

}  // namespace

void DivertNextCall(PyObject* frame, const CallDiversion& diversion) {
  static PyMethodDef definition = {
      "diverted_call", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(Enter)),
      METH_FASTCALL | METH_KEYWORDS, nullptr};
  const PyRef callee = VariableOf(frame, diversion.variable);
  // The variable may be shared with another thread's frame, whose call has yet to begin.
  if (PyCFunction_Check(callee.get()) != 0 &&
      PyCFunction_GET_FUNCTION(callee.get()) == definition.ml_meth) {
    return;
  }
  // NOLINTNEXTLINE(*-const-cast): a capsule takes no pointer to const.
  const PyRef capsule =
      PyRef::Checked(PyCapsule_New(const_cast<CallDiversion*>(&diversion), nullptr, nullptr));
  const PyRef state = PyRef::Checked(PyTuple_Pack(2, callee.get(), capsule.get()));
  SetVariable(frame, diversion.variable, PyRef::Checked(PyCFunction_New(&definition, state)));
}

}  // namespace tensortap
