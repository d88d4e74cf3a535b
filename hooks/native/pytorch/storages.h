// Identifies torch's storages by their addresses, which a weak reference keeps from being reused.
//
// Asking a tensor for its storage would give that storage a Python object for life. That object
// counts as a user, and autograd adds gradients in place only if their storage has a single user.
// So this reads torch's own objects, at the places that tensortap.pytorch._memory has found.
#pragma once

#include <Python.h>

#include <cstddef>
#include <cstdint>

#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/dataflow/storages.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {

class TorchStorages final : public Storages {
 public:
  TorchStorages(TensorReader& reader, PyObject* callbacks);

  PyRef Unwrap(PyObject* tensor) override;
  TensorIdentity Identify(PyObject* tensor, PyObject* plain) override;
  bool FindRegion(PyObject* plain, const TensorFacts* facts, Region& region) override;
  std::uint64_t KeyOfValues(PyObject* gradient) override {
    const TensorIdentity identity = Identify(gradient, gradient);
    return identity.object ^ (static_cast<std::uint64_t>(identity.version) << 48);
  }

  PyRef Refer(std::uintptr_t storage) override;
  bool IsAlive(PyObject* reference) override { return Call(is_expired_, reference) == Py_False; }
  void Release(PyObject* reference) override { Call(release_, reference); }
  bool IsSame(PyObject* /*reference*/, std::uintptr_t /*storage*/) override { return true; }

 private:
  // This has the fields of tensortap.pytorch._memory.Offsets.
  struct Offsets {
    std::size_t implementation = 0;  // This is 0 if the places were not found.
    std::size_t storage = 0;
    std::size_t counter = 0;
    std::size_t version = 0;
    std::size_t weak_count = 0;
    std::uint64_t weak_unit = 0;
  };

  TensorReader& reader_;
  PyRef tensor_type_;
  PyRef unwrap_;
  PyRef is_expired_;
  PyRef release_;
  Offsets offsets_;
};

}  // namespace tensortap
