// Watches backward passes through hooks on the graph's nodes that are there. It adds no node, so
// gradients are summed in the same order, and keep their bits.
//
// PyTorch's and MindSpore's nodes answer to the same names. A subclass says what differs.
#ifndef TENSORTAP_HOOKS_NATIVE_AUTOGRAD_GRAPH_AUTOGRAD_H_
#define TENSORTAP_HOOKS_NATIVE_AUTOGRAD_GRAPH_AUTOGRAD_H_

#include <Python.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "hooks/native/autograd/backward_passes.h"
#include "hooks/native/autograd/graph.h"
#include "hooks/native/autograd/module_backward.h"
#include "hooks/native/calls/reporter.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {

class GraphAutograd : public Autograd {
 public:
  GraphAutograd(Reporter& reporter, PyObject* support);

  bool HasHooks(PyObject* module) final;
  void EndBackwardPasses() final { passes_.EndAll(); }
  void EndStep() override { nodes_.RemoveLastingHooks(); }

  // The rest is for GraphCallWatch.
  Reporter& reporter() { return reporter_; }
  NodeAccess& nodes() { return nodes_; }
  [[nodiscard]] const GradientMath& math() const { return math_; }
  std::uint64_t NextCallSerial() { return ++watched_calls_; }
  NodeWatch& WatchLeaf(PyObject* tensor);

  // Whether a backward record has a place for this argument's or result's gradient.
  virtual bool HasSlot(PyObject* tensor) = 0;
  // Where its gradient enters the graph. The node may be None.
  virtual PyRef NodeOf(PyObject* tensor) = 0;
  virtual PyRef SlotOf(PyObject* tensor) = 0;

  // For a framework in which a leaf tensor doesn't tell its node.
  virtual bool AccumulatesInto(PyObject* /*node*/, PyObject* /*leaf*/) { return false; }

  // For one that tells a view's base: that or None, its count of writes, and its place in the base.
  virtual PyRef BaseOf(PyObject* /*tensor*/) { return PyRef::Share(Py_None); }
  virtual std::int64_t VersionOf(PyObject* /*view*/) { return 0; }
  virtual std::optional<ViewOfBase> GeometryOf(PyObject* /*view*/, PyObject* /*base*/) {
    return std::nullopt;
  }

 protected:
  // Shared by the watched calls that are running on this thread. The first is null if none is.
  [[nodiscard]] std::shared_ptr<Graph> CurrentGraph() const;
  std::shared_ptr<Graph> CurrentOrNewGraph();

 private:
  Reporter& reporter_;
  GradientMath math_;
  BackwardPasses passes_;
  NodeAccess nodes_;
  PyRef pre_hooks_;
  PyRef hooks_;
  std::uint64_t watched_calls_ = 0;
};

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_NATIVE_AUTOGRAD_GRAPH_AUTOGRAD_H_
