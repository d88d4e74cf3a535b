#include "hooks/native/pytorch/autograd.h"

#include <utility>

#include "hooks/native/autograd/call_watch.h"
#include "hooks/native/pytorch/tensor_reader.h"

namespace tensortap {
namespace {

// Returns the tensor that msprobe hooks: the result, its first element, or a dict's first tensor.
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

TorchAutograd::TorchAutograd(HookContext& context, PyObject* callbacks)
    : GraphAutograd(context, callbacks),
      tensor_type_(Attribute(callbacks, "tensor_type")),
      requires_grad_(tensor_type_, "requires_grad"),
      grad_fn_(tensor_type_, "grad_fn"),
      output_nr_(tensor_type_, "output_nr"),
      base_(tensor_type_, "_base"),
      version_(tensor_type_, "_version"),
      dtype_(tensor_type_, "dtype"),
      tables_(callbacks),
      register_hook_(Attribute(tensor_type_, "register_hook")),
      parameters_(Interned("_parameters")),
      variable_(Interned("variable")) {
  nodes().set_hook_for_life(
      [this](PyObject* node, PyObject* hook) { tables_.AddToNode(node, hook); });
}

void TorchAutograd::WatchApiResult(const tt_call& forward, PyObject* result) {
  const PyRef tensor = LeadingTensor(context().walker(), result);
  if (tensor == nullptr) return;
  const PyRef node = grad_fn_(tensor);
  if (node.is_none()) return;
  const tt_call backward = BackwardCallOf(forward);
  if (const std::shared_ptr<Graph> graph = CurrentGraph()) {
    graph->WatchAfter(graph->NodeFor(node)).api_calls.push_back(backward);
  } else {
    nodes().HookAfter(node, nodes().SequenceOf(node))->api_calls.push_back(backward);
  }
}

std::unique_ptr<Autograd::CallWatch> TorchAutograd::WatchModule(const Arguments& arguments) {
  return std::make_unique<GraphCallWatch>(*this, CurrentOrNewGraph(), arguments,
                                          GraphCallWatch::Reach::kAnything);
}

PyRef TorchAutograd::ParametersOf(PyObject* module) {
  PyRef parameters = Attribute(module, parameters_);
  if (PyDict_Check(parameters.get()) != 0) return parameters;
  return Call(reinterpret_cast<PyObject*>(&PyDict_Type), parameters);
}

void TorchAutograd::WatchTensor(PyObject* tensor, PyObject* hook) {
  if (tables_.AddToTensor(tensor, hook)) return;
  nodes().RemoveAtEndOfStep(Call(register_hook_, tensor, hook));
}

void TorchAutograd::EndStep() {
  tables_.RemoveFromTensors();
  GraphAutograd::EndStep();
}

std::optional<ViewOfBase> TorchAutograd::GeometryOf(PyObject* view, PyObject* base) {
  if (dtype_(view).get() != dtype_(base).get()) return std::nullopt;
  auto& reader = static_cast<TorchTensorReader&>(context().reader());
  std::optional<Geometry> own = reader.GeometryOf(view);
  std::optional<Geometry> whole = own ? reader.GeometryOf(base) : std::nullopt;
  if (!own || !whole) return std::nullopt;
  return ViewOfBase{.view = *std::move(own), .base = *std::move(whole)};
}

}  // namespace tensortap
