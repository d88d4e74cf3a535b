#include "hooks/native/autograd/graph_autograd.h"

namespace tensortap {
namespace {

// NativeCallbacks.node_key sets this bit in a key that several leaves may have.
constexpr std::uint64_t kMayBeShared = std::uint64_t{1} << 62;

struct SharedGraph {
  std::weak_ptr<Graph> graph;
  const HookContext* context = nullptr;
  std::uint64_t step_serial = 0;
};

SharedGraph& ThisThreadsGraph() {
  static thread_local SharedGraph shared;
  return shared;
}

}  // namespace

GraphAutograd::GraphAutograd(HookContext& context, PyObject* callbacks)
    : context_(context),
      math_(callbacks),
      passes_(context, callbacks),
      nodes_(context, passes_, callbacks),
      pre_hooks_(Attribute(callbacks, "pre_hooks_attribute")),
      hooks_(Attribute(callbacks, "hooks_attribute")) {}

bool GraphAutograd::HasHooks(PyObject* module) {
  return PyObject_IsTrue(Attribute(module, pre_hooks_)) == 1 ||
         PyObject_IsTrue(Attribute(module, hooks_)) == 1;
}

NodeWatch& GraphAutograd::WatchLeaf(PyObject* tensor) {
  PyRef hook;
  const std::shared_ptr<NodeWatch> watch = nodes_.MakeLeafHook(hook);
  watch->route = InboxOf(tensor).node;
  WatchTensor(tensor, hook);
  return *watch;
}

std::function<void(Description&, PyObject*)> GraphAutograd::GradientDescriberOf(PyObject* tensor) {
  return [&passes = passes_, inbox = InboxOf(tensor)](Description& into, PyObject* gradient) {
    passes.AddGradient(into, inbox, gradient);
  };
}

void GraphAutograd::WatchLoss(PyObject* tensor) {
  const PyRef object = NodeOf(tensor);
  if (object.is_none()) return;
  const std::shared_ptr<Graph> graph = CurrentOrNewGraph();
  GraphNode& node = graph->NodeFor(object);
  // Nothing is sent to the first node, so only a hook can tell that it has run.
  if (node.sequence != kLeafSequence && !passes_.routes().IsHooked(graph->Route(node))) {
    graph->WatchAfter(node);
  }
}

Inbox GraphAutograd::InboxOf(PyObject* tensor) {
  const PyRef node = NodeOf(tensor);
  if (node.is_none()) return {.node = nodes_.RouteOfLeaf(tensor)};
  if ((nodes_.KeyOf(node) & kMayBeShared) != 0) return {};
  const std::shared_ptr<Graph> graph = CurrentOrNewGraph();
  return {.node = graph->Route(graph->NodeFor(node)),
          .slot = static_cast<std::size_t>(ToInteger(SlotOf(tensor)))};
}

std::shared_ptr<Graph> GraphAutograd::CurrentGraph() const {
  const SharedGraph& shared = ThisThreadsGraph();
  const bool is_current =
      shared.context == &context_ && shared.step_serial == context_.step_serial();
  return is_current ? shared.graph.lock() : nullptr;
}

std::shared_ptr<Graph> GraphAutograd::CurrentOrNewGraph() {
  std::shared_ptr<Graph> graph = CurrentGraph();
  if (graph != nullptr) return graph;
  graph = std::make_shared<Graph>(nodes_);
  ThisThreadsGraph() = {
      .graph = graph, .context = &context_, .step_serial = context_.step_serial()};
  return graph;
}

}  // namespace tensortap
