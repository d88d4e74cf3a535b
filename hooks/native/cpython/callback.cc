#include "hooks/native/cpython/callback.h"

#include <cstddef>
#include <memory>
#include <utility>

#include "hooks/native/cpython/job_error.h"
#include "hooks/native/cpython/recursion_allowance.h"
#include "hooks/native/cpython/stack_extender.h"

namespace tensortap {
namespace {

using Function = std::function<void(std::span<PyObject* const>)>;

struct CallbackObject {
  PyObject base;
  Function function;
};

Function& FunctionOf(PyObject* self) { return reinterpret_cast<CallbackObject*>(self)->function; }

PyObject* Invoke(PyObject* self, PyObject* arguments, PyObject* /*keywords*/) {
  const PyRef alive = PyRef::Share(self);
  const RecursionAllowance ours(RecursionAllowance::kForHooks, RecursionAllowance::kForHooks);
  return StackExtender::Run([&] {
    FunctionOf(self)(ItemsOf(arguments));
    return OrJobError(Py_NewRef(Py_None));
  });
}

void Destroy(PyObject* self) {
  PyTypeObject* const type = Py_TYPE(self);
  std::destroy_at(&FunctionOf(self));
  type->tp_free(self);
  Py_DECREF(type);
}

PyTypeObject* MakeType() {
  PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(Invoke)},
                         {Py_tp_dealloc, reinterpret_cast<void*>(Destroy)},
                         {0, nullptr}};
  PyType_Spec spec = {.name = "tensortap._native.Callback",
                      .basicsize = sizeof(CallbackObject),
                      .itemsize = 0,
                      .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                      .slots = slots};
  return reinterpret_cast<PyTypeObject*>(PyRef::Checked(PyType_FromSpec(&spec)).Release());
}

}  // namespace

PyRef MakeCallback(Function function) {
  // A static with an initializer takes a lock, which could deadlock with the GIL.
  static PyTypeObject* type = nullptr;
  if (type == nullptr) type = MakeType();
  PyRef callback = PyRef::Checked(type->tp_alloc(type, 0));
  std::construct_at(&FunctionOf(callback), std::move(function));
  return callback;
}

}  // namespace tensortap
