#include "hooks/native/autograd/graph_autograd.h"

namespace tensortap {
namespace {

struct SharedGraph {
  std::weak_ptr<Graph> graph;
  const Reporter* reporter = nullptr;
  std::uint64_t step_serial = 0;
};

SharedGraph& ThisThreadsGraph() {
  static thread_local SharedGraph shared;
  return shared;
}

}  // namespace

GraphAutograd::GraphAutograd(Reporter& reporter, PyObject* support)
    : reporter_(reporter),
      math_(support),
      passes_(reporter, support),
      nodes_(reporter, passes_, support),
      pre_hooks_(Attribute(support, "pre_hooks_attribute")),
      hooks_(Attribute(support, "hooks_attribute")) {}

bool GraphAutograd::HasHooks(PyObject* module) {
  return PyObject_IsTrue(Attribute(module, pre_hooks_)) == 1 ||
         PyObject_IsTrue(Attribute(module, hooks_)) == 1;
}

NodeWatch& GraphAutograd::WatchLeaf(PyObject* tensor) {
  PyRef hook;
  const std::shared_ptr<NodeWatch> watch = nodes_.MakeLeafHook(hook);
  WatchTensor(tensor, hook);
  return *watch;
}

std::shared_ptr<Graph> GraphAutograd::CurrentGraph() const {
  const SharedGraph& shared = ThisThreadsGraph();
  const bool is_current =
      shared.reporter == &reporter_ && shared.step_serial == reporter_.step_serial();
  return is_current ? shared.graph.lock() : nullptr;
}

std::shared_ptr<Graph> GraphAutograd::CurrentOrNewGraph() {
  std::shared_ptr<Graph> graph = CurrentGraph();
  if (graph != nullptr) return graph;
  graph = std::make_shared<Graph>(nodes_);
  ThisThreadsGraph() = {
      .graph = graph, .reporter = &reporter_, .step_serial = reporter_.step_serial()};
  return graph;
}

}  // namespace tensortap
