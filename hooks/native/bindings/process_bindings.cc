#include "hooks/native/bindings/process_bindings.h"

#include <frameobject.h>

#include <exception>

#include "client/link_process.h"
#include "hooks/native/cpython/patch.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/cpython/recursion_allowance.h"

namespace tensortap {
namespace {

PyObject* CheckConfig(PyObject* /*module*/, PyObject* arguments) {
  const char* link = nullptr;
  const char* config = nullptr;
  if (PyArg_ParseTuple(arguments, "yy", &link, &config) == 0) return nullptr;
  LinkProcess::Answer answer{};
  try {
    WithoutGil([&] {
      answer = LinkProcess().Start({link, "--framework", "any", "--check", "--config", config}, {});
    });
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
  if (answer.outcome != LinkOutcome::kRefused) Py_RETURN_NONE;
  return PyUnicode_DecodeFSDefault(answer.text.c_str());
}

bool IsCallerRunning(PyObject* code) {
  PyFrameObject* const caller = PyEval_GetFrame();
  return caller != nullptr &&
         PyRef::Adopt(reinterpret_cast<PyObject*>(PyFrame_GetCode(caller))).get() == code;
}

PyObject* DiscountForwarder(PyObject* /*module*/, PyObject* arguments) {
  PyObject* function = nullptr;
  PyObject* code = nullptr;
  if (PyArg_ParseTuple(arguments, "O!O", &PyFunction_Type, &function, &code) == 0) return nullptr;
  if (code == Py_None) {
    Patch::Of(function).SetObserver(nullptr);
    Py_RETURN_NONE;
  }
  Patch::Of(function).SetObserver([code = PyRef::Share(code)](const Invocation& invocation) {
    if (!IsCallerRunning(code)) return invocation.Proceed();
    const RecursionAllowance forwarders_frame(1, RecursionAllowance::kForEntryFromC);
    return invocation.Proceed();
  });
  Py_RETURN_NONE;
}

}  // namespace

PyMethodDef* ProcessFunctions() {
  static PyMethodDef functions[] = {
      {"check_config", CheckConfig, METH_VARARGS, nullptr},
      {"discount_forwarder", DiscountForwarder, METH_VARARGS, nullptr},
      {}};
  return functions;
}

}  // namespace tensortap
