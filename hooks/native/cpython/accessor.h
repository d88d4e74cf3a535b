#pragma once

#include <Python.h>

#include "hooks/native/cpython/py_ref.h"

namespace tensortap {

// Calls a property, or a method without arguments, that was looked up once on a class. This skips
// the lookup on each object, and so also skips any override in a subclass.
class Accessor {
 public:
  Accessor(PyObject* type, const char* name) : descriptor_(Attribute(type, name)) {
    if (Py_IS_TYPE(descriptor_.get(), &PyGetSetDescr_Type) != 0) {
      property_ = reinterpret_cast<PyGetSetDescrObject*>(descriptor_.get())->d_getset;
    } else if (Py_IS_TYPE(descriptor_.get(), &PyMethodDescr_Type) != 0) {
      const PyMethodDef* method =
          reinterpret_cast<PyMethodDescrObject*>(descriptor_.get())->d_method;
      if (method->ml_flags == METH_VARARGS) no_arguments_ = PyRef::Checked(PyTuple_New(0));
      if (method->ml_flags == METH_NOARGS || no_arguments_ != nullptr) method_ = method->ml_meth;
    }
  }

  // `object` must be an instance of the class.
  PyRef operator()(PyObject* object) const {
    if (property_ != nullptr) return PyRef::Checked(property_->get(object, property_->closure));
    if (method_ != nullptr)
      return PyRef::Checked(RunPython([&] { return method_(object, no_arguments_); }));
    return Call(descriptor_, object);
  }

  [[nodiscard]] bool IsTrue(PyObject* object) const { return (*this)(object).get() == Py_True; }

 private:
  PyRef descriptor_;
  const PyGetSetDef* property_ = nullptr;
  PyCFunction method_ = nullptr;
  PyRef no_arguments_;
};

}  // namespace tensortap
