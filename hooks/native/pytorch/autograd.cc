#include "hooks/native/pytorch/autograd.h"

#include <functional>
#include <utility>

#include "hooks/native/autograd/call_watch.h"
#include "hooks/native/pytorch/tensor_reader.h"

namespace tensortap {
namespace {

// A thread records only one API call at a time.
constinit thread_local std::uint64_t first_sequence_of_api = 0;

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

// As with an API, an operator's backward record is that of one node. Here it must be a node that
// the call itself made, so a call that returns its argument has no backward record.
class TorchAutograd::OperatorWatch final : public CallWatch {
 public:
  OperatorWatch(TorchAutograd& autograd, bool makes_view)
      : autograd_(autograd),
        first_sequence_(autograd.nodes().NextSequence()),
        makes_view_(makes_view) {}

  void WatchResult(const tt_call& forward, PyObject* result) override {
    NodeAccess& nodes = autograd_.nodes();
    // Asking a view for its node may create one, or raise, so we ask only if the call made a node.
    if (nodes.NextSequence() == first_sequence_) return;
    const std::shared_ptr<Graph> graph = autograd_.CurrentOrNewGraph();
    autograd_.ClaimNodes(*graph, forward, first_sequence_, result);
    bool is_watched = false;
    autograd_.context().walker().ForEachTensor(result, [&](PyObject* tensor) {
      if (is_watched) return;
      const PyRef node = autograd_.NodeOf(tensor);
      is_watched = !node.is_none() && nodes.SequenceOf(node) >= first_sequence_;
      if (is_watched) Watch(forward, node);
    });
  }

 private:
  void Watch(const tt_call& forward, PyObject* object) {
    const std::shared_ptr<Graph> graph = autograd_.CurrentOrNewGraph();
    GraphNode& node = graph->NodeFor(object);
    const auto call = std::make_shared<OperatorBackward>();
    call->call = BackwardCallOf(forward);
    if (makes_view_) call->content = TensorDescriber::Content::kViewed;
    NodeWatch& before = graph->WatchIncoming(node);
    NodeWatch& after = graph->WatchAfter(node);
    call->runs_user_code = &before != &after;
    after.operator_calls.push_back(call);
    if (call->runs_user_code) before.operator_calls.push_back(call);
  }

  TorchAutograd& autograd_;
  std::uint64_t first_sequence_;
  bool makes_view_;
};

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

std::unique_ptr<Autograd::CallWatch> TorchAutograd::WatchApi(std::string_view /*name*/,
                                                             const Arguments& /*arguments*/) {
  first_sequence_of_api = nodes().NextSequence();
  return nullptr;
}

void TorchAutograd::WatchApiResult(const tt_call& forward, PyObject* result) {
  const PyRef tensor = LeadingTensor(context().walker(), result);
  if (tensor == nullptr) return;
  const PyRef node = grad_fn_(tensor);
  if (node.is_none()) return;
  const std::shared_ptr<Graph> graph = CurrentOrNewGraph();
  ClaimNodes(*graph, forward, first_sequence_of_api, result);
  graph->WatchAfter(graph->NodeFor(node)).api_calls.push_back(BackwardCallOf(forward));
}

void TorchAutograd::ClaimNodes(Graph& graph, const tt_call& forward, std::uint64_t first_sequence,
                               PyObject* result) {
  if (TapeWriter::IsTapedIndex(forward.index)) return;
  const NodeOwner owner{.forward = forward, .first_sequence = first_sequence, .is_operator = true};
  const auto claim = [&](PyObject* tensor) {
    if (const PyRef node = grad_fn_(tensor); !node.is_none())
      graph.Route(graph.NodeFor(node), &owner);
  };
  context().walker().ForEachTensor(result, std::cref(claim));
}

std::unique_ptr<Autograd::CallWatch> TorchAutograd::WatchModule(const Arguments& arguments) {
  return std::make_unique<GraphCallWatch>(*this, CurrentOrNewGraph(), arguments,
                                          GraphCallWatch::Reach::kAnything);
}

std::unique_ptr<Autograd::CallWatch> TorchAutograd::WatchOperator(const Arguments& /*arguments*/,
                                                                  bool makes_view) {
  return std::make_unique<OperatorWatch>(*this, makes_view);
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
