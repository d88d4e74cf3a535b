// Watches PyTorch's backward passes through hooks on the nodes that are there. It adds no node, so
// gradients are summed in the same order, and keep their bits.
#ifndef TENSORTAP_HOOKS_PYTORCH_AUTOGRAD_H_
#define TENSORTAP_HOOKS_PYTORCH_AUTOGRAD_H_

#include <Python.h>

#include <cstdint>
#include <memory>

#include "hooks/python/accessor.h"
#include "hooks/python/framework.h"
#include "hooks/python/py_ref.h"
#include "hooks/python/reporter.h"
#include "hooks/pytorch/backward_passes.h"
#include "hooks/pytorch/graph.h"
#include "hooks/pytorch/module_backward.h"
#include "hooks/pytorch/tensor_reader.h"

namespace tensortap {

class TorchAutograd final : public Autograd {
 public:
  struct TensorAccess {
    explicit TensorAccess(PyObject* tensor_type);

    Accessor requires_grad;
    Accessor grad_fn;
    Accessor output_nr;
    Accessor base;
    Accessor version;
    Accessor dtype;
    PyRef register_hook;
  };

  // The reporter's reader is a TorchTensorReader.
  TorchAutograd(Reporter& reporter, PyObject* support);

  void WatchApiResult(const tt_call& forward, PyObject* result) override;
  std::unique_ptr<ModuleWatch> WatchModule(const Arguments& arguments) override;
  bool HasHooks(PyObject* module) override;
  PyRef ParametersOf(PyObject* module) override;
  bool RequiresGradient(PyObject* tensor) override { return tensors_.requires_grad.IsTrue(tensor); }
  void WatchTensor(PyObject* tensor, PyObject* hook) override;
  void EndBackwardPasses() override { passes_.EndAll(); }
  void EndStep() override { nodes_.RemoveLastingHooks(); }

  // The rest is for TorchModuleWatch.
  Reporter& reporter() { return reporter_; }
  TorchTensorReader& reader() { return static_cast<TorchTensorReader&>(reporter_.reader()); }
  [[nodiscard]] const TensorAccess& tensors() const { return tensors_; }
  [[nodiscard]] const GradientMath& math() const { return math_; }
  std::uint64_t NextModuleSerial() { return ++module_calls_; }
  [[nodiscard]] std::uint64_t NextSequence() const { return nodes_.NextSequence(); }
  // The tensor that a leaf's node accumulates into.
  [[nodiscard]] PyRef LeafOf(PyObject* node) const { return Attribute(node, variable_); }
  NodeWatch& WatchLeaf(PyObject* tensor);

 private:
  Reporter& reporter_;
  TensorAccess tensors_;
  GradientMath math_;
  BackwardPasses passes_;
  NodeAccess nodes_;
  PyRef pre_hooks_;
  PyRef hooks_;
  PyRef parameters_;
  PyRef variable_;
  std::uint64_t module_calls_ = 0;
};

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_PYTORCH_AUTOGRAD_H_
