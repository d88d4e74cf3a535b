// Puts our hooks straight into the tables that torch keeps on nodes and tensors. torch's own API
// makes a Python handle for each hook, which costs more than running the hook.
#pragma once

#include <Python.h>

#include <utility>
#include <vector>

#include "hooks/native/cpython/accessor.h"
#include "hooks/native/cpython/patch.h"
#include "hooks/native/cpython/py_ref.h"

namespace tensortap {

class HookTables {
 public:
  explicit HookTables(PyObject* callbacks);

  // The hook stays as long as the node.
  void AddToNode(PyObject* node, PyObject* hook);

  // Returns false if the tensor has never had a hook, in which case torch must create its table.
  bool AddToTensor(PyObject* tensor, PyObject* hook);
  void RemoveFromTensors();

 private:
  Patch& make_handle_;
  PyRef register_hook_;
  Accessor backward_hooks_;
  std::vector<std::pair<PyRef, PyRef>> tensor_entries_;  // Each entry is a table and a key.
};

}  // namespace tensortap
