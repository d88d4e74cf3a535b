// Supplies what is specific to MindSpore in watching backward passes.
//
// As in msprobe, an API's backward record is like a cell's, and both have a place for every tensor.
#pragma once

#include <Python.h>

#include <memory>
#include <string_view>

#include "hooks/native/autograd/call_watch.h"
#include "hooks/native/autograd/graph_autograd.h"
#include "hooks/native/calls/hook_context.h"
#include "hooks/native/cpython/accessor.h"
#include "hooks/native/cpython/py_ref.h"

namespace tensortap {

class MindSporeAutograd final : public GraphAutograd {
 public:
  MindSporeAutograd(HookContext& context, PyObject* callbacks);

  std::unique_ptr<CallWatch> WatchApi(std::string_view name, const Arguments& arguments) override;
  void WatchApiResult(const tt_call& /*forward*/, PyObject* /*result*/) override {}
  std::unique_ptr<CallWatch> WatchModule(const Arguments& arguments) override {
    return Watch(arguments, GraphCallWatch::Reach::kAnything);
  }
  std::unique_ptr<CallWatch> WatchOperator(const Arguments& arguments,
                                           bool /*makes_view*/) override {
    return Watch(arguments, GraphCallWatch::Reach::kOnlyArguments);
  }
  PyRef ParametersOf(PyObject* module) override { return Call(parameters_of_, module); }
  bool RequiresGradient(PyObject* tensor) override { return requires_grad_.IsTrue(tensor); }
  void WatchTensor(PyObject* tensor, PyObject* hook) override {
    nodes().RemoveAtEndOfStep(Call(watch_leaf_, tensor, hook));
  }

  bool HasSlot(PyObject* /*tensor*/) override { return true; }
  PyRef NodeOf(PyObject* tensor) override { return grad_node_(tensor); }
  PyRef SlotOf(PyObject* tensor) override { return output_index_(tensor); }

 private:
  std::unique_ptr<GraphCallWatch> Watch(const Arguments& arguments, GraphCallWatch::Reach reach);

  PyRef tensor_type_;
  Accessor requires_grad_;
  Accessor grad_node_;
  Accessor output_index_;
  PyRef tracks_gradients_;
  PyRef parameters_of_;
  PyRef watch_leaf_;
};

}  // namespace tensortap
