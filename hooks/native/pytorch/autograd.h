// Supplies what is specific to PyTorch in watching backward passes.
#pragma once

#include <Python.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "hooks/native/autograd/graph_autograd.h"
#include "hooks/native/calls/hook_context.h"
#include "hooks/native/cpython/accessor.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/pytorch/hook_tables.h"

namespace tensortap {

class TorchAutograd final : public GraphAutograd {
 public:
  // The context's reader is a TorchTensorReader.
  TorchAutograd(HookContext& context, PyObject* callbacks);

  // As in msprobe, an API's backward record is that of its last node alone.
  std::unique_ptr<CallWatch> WatchApi(std::string_view /*name*/,
                                      const Arguments& arguments) override;
  void WatchApiResult(const tt_call& forward, PyObject* result) override;
  std::unique_ptr<CallWatch> WatchModule(const Arguments& arguments) override;
  std::unique_ptr<CallWatch> WatchOperator(const Arguments& arguments, bool makes_view) override;
  PyRef ParametersOf(PyObject* module) override;
  bool RequiresGradient(PyObject* tensor) override { return requires_grad_.IsTrue(tensor); }
  void WatchTensor(PyObject* tensor, PyObject* hook) override;
  void EndStep() override;

  bool HasSlot(PyObject* tensor) override { return RequiresGradient(tensor); }
  PyRef NodeOf(PyObject* tensor) override { return grad_fn_(tensor); }
  PyRef SlotOf(PyObject* tensor) override { return output_nr_(tensor); }
  bool AccumulatesInto(PyObject* node, PyObject* leaf) override {
    return Attribute(node, variable_).get() == leaf;
  }
  PyRef BaseOf(PyObject* tensor) override { return base_(tensor); }
  std::int64_t VersionOf(PyObject* view) override { return ToInteger(version_(view)); }
  std::optional<ViewOfBase> GeometryOf(PyObject* view, PyObject* base) override;

 private:
  class OperatorWatch;

  // Makes the call the owner of the nodes that it made, from which its gradients will be sent.
  void ClaimNodes(Graph& graph, const tt_call& forward, std::uint64_t first_sequence,
                  PyObject* result);

  PyRef tensor_type_;
  Accessor requires_grad_;
  Accessor grad_fn_;
  Accessor output_nr_;
  Accessor base_;
  Accessor version_;
  Accessor dtype_;
  HookTables tables_;
  PyRef register_hook_;
  PyRef parameters_;
  PyRef variable_;
};

}  // namespace tensortap
