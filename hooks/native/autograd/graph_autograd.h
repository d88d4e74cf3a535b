// Watches backward passes through hooks on the graph's existing nodes. No node is added, so
// gradients are summed in the same order and stay bit-identical.
//
// PyTorch's and MindSpore's nodes have the same methods. A subclass supplies what differs.
#pragma once

#include <Python.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "hooks/native/autograd/backward_passes.h"
#include "hooks/native/autograd/graph.h"
#include "hooks/native/autograd/module_backward.h"
#include "hooks/native/calls/hook_context.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {

class GraphAutograd : public Autograd {
 public:
  GraphAutograd(HookContext& context, PyObject* callbacks);

  bool HasHooks(PyObject* module) final;
  void EndBackwardPasses() final { passes_.EndAll(); }
  void EndStep() override {
    passes_.routes().Clear();
    nodes_.RemoveLastingHooks();
  }
  std::function<void(Description&, PyObject*)> GradientDescriberOf(PyObject* tensor) final;
  void WatchLoss(PyObject* tensor) final;

  // GraphCallWatch uses the remaining public methods.
  HookContext& context() { return context_; }
  NodeAccess& nodes() { return nodes_; }
  [[nodiscard]] const GradientMath& math() const { return math_; }
  std::uint64_t NextCallSerial() { return ++watched_calls_; }
  NodeWatch& WatchLeaf(PyObject* tensor);

  // Returns whether a backward record has a place for this argument's or result's gradient.
  virtual bool HasSlot(PyObject* tensor) = 0;
  // These return the node, or None, and the slot at which the tensor's gradient enters the graph.
  virtual PyRef NodeOf(PyObject* tensor) = 0;
  virtual PyRef SlotOf(PyObject* tensor) = 0;

  // Override this if the framework's leaf tensors don't expose their nodes.
  virtual bool AccumulatesInto(PyObject* /*node*/, PyObject* /*leaf*/) { return false; }

  // Override these if the framework exposes a view's base. They return the base or None, the view's
  // count of writes, and the view's place in the base.
  virtual PyRef BaseOf(PyObject* /*tensor*/) { return PyRef::Share(Py_None); }
  virtual std::int64_t VersionOf(PyObject* /*view*/) { return 0; }
  virtual std::optional<ViewOfBase> GeometryOf(PyObject* /*view*/, PyObject* /*base*/) {
    return std::nullopt;
  }

 protected:
  // These return the graph that the watched calls running on this thread share. CurrentGraph
  // returns null if no such call is running.
  [[nodiscard]] std::shared_ptr<Graph> CurrentGraph() const;
  std::shared_ptr<Graph> CurrentOrNewGraph();

 private:
  Inbox InboxOf(PyObject* tensor);

  HookContext& context_;
  GradientMath math_;
  BackwardPasses passes_;
  NodeAccess nodes_;
  PyRef pre_hooks_;
  PyRef hooks_;
  std::uint64_t watched_calls_ = 0;
};

}  // namespace tensortap
