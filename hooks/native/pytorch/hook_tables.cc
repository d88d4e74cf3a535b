#include "hooks/native/pytorch/hook_tables.h"

#include <cstdint>

namespace tensortap {
namespace {

// This identifies our hook, since another thread may add its own meanwhile and needs a handle.
const PyObject* hook_being_added = nullptr;

// Our keys are negative, because torch's keys count up from 0.
PyRef NewKey() {
  static std::int64_t last = 0;
  return FromInteger(--last);
}

// Replaces `Function._register_hook(table or None, hook)`, which a node calls to get its table and
// the hook's handle.
PyObject* AddWithoutHandle(const Invocation& invocation) {
  const auto arguments = invocation.arguments().positional;
  if (arguments.size() != 2 || arguments[1] != hook_being_added) return invocation.Proceed();
  try {
    const PyRef table =
        arguments[0] == Py_None ? PyRef::Checked(PyODict_New()) : PyRef::Share(arguments[0]);
    if (PyObject_SetItem(table, NewKey(), arguments[1]) != 0) return nullptr;
    return PyTuple_Pack(2, table.get(), Py_None);
  } catch (const PythonError&) {
    return nullptr;
  }
}

}  // namespace

HookTables::HookTables(PyObject* callbacks)
    : make_handle_(Patch::Of(Attribute(callbacks, "make_node_hook_handle"))),
      register_hook_(Interned("register_hook")),
      backward_hooks_(Attribute(callbacks, "tensor_type"), "_backward_hooks") {
  make_handle_.set_handler(AddWithoutHandle);
}

void HookTables::AddToNode(PyObject* node, PyObject* hook) {
  PyObject* const arguments[] = {node, hook};
  hook_being_added = hook;
  make_handle_.SetArmed(true);
  PyObject* const result =
      RunPython([&] { return PyObject_VectorcallMethod(register_hook_, arguments, 2, nullptr); });
  make_handle_.SetArmed(false);
  PyRef::Checked(result);
}

bool HookTables::AddToTensor(PyObject* tensor, PyObject* hook) {
  PyRef table = backward_hooks_(tensor);
  if (table.is_none()) return false;
  PyRef key = NewKey();
  if (PyObject_SetItem(table, key, hook) != 0) throw PythonError();
  tensor_entries_.emplace_back(std::move(table), std::move(key));
  return true;
}

void HookTables::RemoveFromTensors() {
  for (const auto& [table, key] : std::exchange(tensor_entries_, {})) {
    if (PyObject_DelItem(table, key) != 0) PyErr_Clear();  // The user has emptied the table.
  }
}

}  // namespace tensortap
