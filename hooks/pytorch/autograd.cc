#include "hooks/pytorch/autograd.h"

#include <utility>

#include "hooks/pytorch/module_watch.h"

namespace tensortap {
namespace {

// Owned by the module calls that are running on this thread.
struct SharedGraph {
  std::weak_ptr<Graph> graph;
  const Reporter* reporter = nullptr;
  std::uint64_t step_serial = 0;
};

SharedGraph& ThisThreadsGraph() {
  static thread_local SharedGraph shared;
  return shared;
}

std::shared_ptr<Graph> CurrentGraph(const Reporter& reporter) {
  const SharedGraph& shared = ThisThreadsGraph();
  const bool is_current =
      shared.reporter == &reporter && shared.step_serial == reporter.step_serial();
  return is_current ? shared.graph.lock() : nullptr;
}

// As in msprobe: the result itself, its first element, or a dict's first tensor.
PyRef LeadingTensor(ValueWalker& walker, PyObject* result) {
  PyRef value = PyRef::Share(result);
  for (int depth = 0; depth < ValueWalker::kMaxDepth && !walker.IsTensor(value); ++depth) {
    PyRef next;
    if (PyDict_Check(value.get()) != 0) {
      ForEachEntry(value, [&](PyObject* /*key*/, PyObject* item) {
        if (next == nullptr && walker.IsTensor(item)) next = PyRef::Share(item);
      });
    } else if ((PyTuple_Check(value.get()) != 0 || PyList_Check(value.get()) != 0) &&
               Py_SIZE(value.get()) > 0) {
      next = PyRef::Share(PySequence_Fast_GET_ITEM(value.get(), 0));
    }
    if (next == nullptr) return {};
    value = std::move(next);
  }
  return walker.IsTensor(value) ? value : PyRef();
}

}  // namespace

TorchAutograd::TensorAccess::TensorAccess(PyObject* tensor_type)
    : requires_grad(tensor_type, "requires_grad"),
      grad_fn(tensor_type, "grad_fn"),
      output_nr(tensor_type, "output_nr"),
      base(tensor_type, "_base"),
      version(tensor_type, "_version"),
      dtype(tensor_type, "dtype"),
      register_hook(Attribute(tensor_type, "register_hook")) {}

TorchAutograd::TorchAutograd(Reporter& reporter, PyObject* support)
    : reporter_(reporter),
      tensors_(Attribute(support, "tensor_type")),
      math_(support),
      passes_(reporter, support),
      nodes_(reporter, passes_, support),
      pre_hooks_(Interned("_forward_pre_hooks")),
      hooks_(Interned("_forward_hooks")),
      parameters_(Interned("_parameters")),
      variable_(Interned("variable")) {}

void TorchAutograd::WatchApiResult(const tt_call& forward, PyObject* result) {
  const PyRef tensor = LeadingTensor(reporter_.walker(), result);
  if (tensor == nullptr) return;
  const PyRef node = tensors_.grad_fn(tensor);
  if (node.is_none()) return;
  const tt_call backward = BackwardTwinOf(forward);
  if (const std::shared_ptr<Graph> graph = CurrentGraph(reporter_)) {
    graph->WatchAfter(graph->NodeFor(node)).api_calls.push_back(backward);
  } else {
    nodes_.HookAfter(node, nodes_.SequenceOf(node))->api_calls.push_back(backward);
  }
}

std::unique_ptr<Autograd::ModuleWatch> TorchAutograd::WatchModule(const Arguments& arguments) {
  std::shared_ptr<Graph> graph = CurrentGraph(reporter_);
  if (graph == nullptr) {
    graph = std::make_shared<Graph>(nodes_);
    ThisThreadsGraph() = {
        .graph = graph, .reporter = &reporter_, .step_serial = reporter_.step_serial()};
  }
  return std::make_unique<TorchModuleWatch>(*this, std::move(graph), arguments);
}

bool TorchAutograd::HasHooks(PyObject* module) {
  return PyObject_IsTrue(Attribute(module, pre_hooks_)) == 1 ||
         PyObject_IsTrue(Attribute(module, hooks_)) == 1;
}

PyRef TorchAutograd::ParametersOf(PyObject* module) {
  PyRef parameters = Attribute(module, parameters_);
  if (PyDict_Check(parameters.get()) != 0) return parameters;
  return Call(reinterpret_cast<PyObject*>(&PyDict_Type), parameters);
}

void TorchAutograd::WatchTensor(PyObject* tensor, PyObject* hook) {
  nodes_.RemoveAtEndOfStep(Call(tensors_.register_hook, tensor, hook));
}

NodeWatch& TorchAutograd::WatchLeaf(PyObject* tensor) {
  PyRef hook;
  const std::shared_ptr<NodeWatch> watch = nodes_.MakeLeafHook(hook);
  WatchTensor(tensor, hook);
  return *watch;
}

}  // namespace tensortap
