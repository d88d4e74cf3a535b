// Puts our hooks straight into the tables that torch keeps on nodes and tensors. Its own way makes
// a handle in Python for each, which costs more than all that the hook will do.
#ifndef TENSORTAP_HOOKS_NATIVE_PYTORCH_HOOK_TABLES_H_
#define TENSORTAP_HOOKS_NATIVE_PYTORCH_HOOK_TABLES_H_

#include <Python.h>

#include <utility>
#include <vector>

#include "hooks/native/cpython/accessor.h"
#include "hooks/native/cpython/patch.h"
#include "hooks/native/cpython/py_ref.h"

namespace tensortap {

class HookTables {
 public:
  explicit HookTables(PyObject* support);

  // The hook stays as long as the node.
  void AddToNode(PyObject* node, PyObject* hook);

  // False if the tensor has never had a hook, so that torch must make its table.
  bool AddToTensor(PyObject* tensor, PyObject* hook);
  void RemoveFromTensors();

 private:
  Patch& make_handle_;
  PyRef register_hook_;
  Accessor backward_hooks_;
  std::vector<std::pair<PyRef, PyRef>> tensor_entries_;  // Each is a table and a key.
};

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_NATIVE_PYTORCH_HOOK_TABLES_H_
