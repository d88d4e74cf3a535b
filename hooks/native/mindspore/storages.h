// MindSpore has no weak reference to a storage, so each Python tensor counts as a storage of its
// own. A view is then known only as the result of the call that made it.
#pragma once

#include <Python.h>

#include <cstdint>

#include "hooks/native/cpython/accessor.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/dataflow/storages.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {

class MindSporeStorages final : public Storages {
 public:
  MindSporeStorages(TensorReader& /*reader*/, PyObject* callbacks)
      : tensor_type_(Attribute(callbacks, "tensor_type")), version_(tensor_type_, "_version") {}

  PyRef Unwrap(PyObject* tensor) override { return PyRef::Share(tensor); }
  TensorIdentity Identify(PyObject* tensor, PyObject* /*plain*/) override {
    if (PyObject_TypeCheck(tensor, reinterpret_cast<PyTypeObject*>(tensor_type_.get())) == 0 ||
        PyType_SUPPORTS_WEAKREFS(Py_TYPE(tensor)) == 0) {
      return {};
    }
    const auto address = reinterpret_cast<std::uintptr_t>(tensor);
    return {.storage = address,
            .object = address,
            .counter = address,
            .version = ToInteger(version_(tensor))};
  }
  bool FindRegion(PyObject* /*plain*/, const TensorFacts* /*facts*/, Region& region) override {
    region = {.extent = {0, 1}};
    return true;
  }

  PyRef Refer(std::uintptr_t storage) override {
    // Allocating may start a collection, whose finalizers may let another thread run.
    const int was_collecting = PyGC_Disable();
    PyObject* const reference = PyWeakref_NewRef(TensorAt(storage), nullptr);
    if (was_collecting != 0) PyGC_Enable();
    return PyRef::Checked(reference);
  }
  bool IsAlive(PyObject* reference) override { return !Refers(reference, Py_None); }
  void Release(PyObject* /*reference*/) override {}
  bool IsSame(PyObject* reference, std::uintptr_t storage) override {
    return Refers(reference, TensorAt(storage));
  }

 private:
  static PyObject* TensorAt(std::uintptr_t storage) {
    return reinterpret_cast<PyObject*>(storage);  // NOLINT(performance-no-int-to-ptr)
  }

  PyRef tensor_type_;
  Accessor version_;
};

}  // namespace tensortap
