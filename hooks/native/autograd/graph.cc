#include "hooks/native/autograd/graph.h"

#include <span>
#include <utility>

#include "hooks/native/cpython/callback.h"

namespace tensortap {

NodeAccess::NodeAccess(HookContext& context, BackwardPasses& passes, PyObject* callbacks)
    : context_(context),
      passes_(passes),
      custom_node_type_(Attribute(callbacks, "custom_node_type")),
      sequence_nr_(Interned("_sequence_nr")),
      next_functions_(Interned("next_functions")),
      register_hook_(Interned("register_hook")),
      register_prehook_(Interned("register_prehook")),
      next_sequence_(Attribute(callbacks, "next_sequence_number")),
      node_key_(Attribute(callbacks, "node_key")) {}

std::uint64_t NodeAccess::SequenceOf(PyObject* node) const {
  return PyLong_AsUnsignedLongLongMask(CallMethod(node, sequence_nr_));
}

std::uint64_t NodeAccess::KeyOf(PyObject* node) const {
  if (node_key_.is_none()) return reinterpret_cast<std::uintptr_t>(node);
  return PyLong_AsUnsignedLongLongMask(Call(node_key_, node));
}

std::uint64_t NodeAccess::NextSequence() const {
  return PyLong_AsUnsignedLongLongMask(Call(next_sequence_));
}

bool NodeAccess::RunsUserCode(PyObject* node) const {
  return PyObject_TypeCheck(node, reinterpret_cast<PyTypeObject*>(custom_node_type_.get())) != 0;
}

std::shared_ptr<NodeWatch> NodeAccess::HookBefore(PyObject* node, std::uint64_t sequence) {
  std::shared_ptr<NodeWatch> watch = NewWatch({.thread = ThreadNumber(), .sequence = sequence});
  PyRef handle =
      CallMethod(node, register_prehook_,
                 MakeCallback([&passes = passes_, watch](std::span<PyObject* const> gradients) {
                   if (gradients.size() == 1) passes.OnNode(*watch, gradients[0], nullptr);
                 }));
  if (PredatesStep(sequence)) RemoveAtEndOfStep(std::move(handle));
  return watch;
}

std::shared_ptr<NodeWatch> NodeAccess::HookAfter(PyObject* node, std::uint64_t sequence) {
  std::shared_ptr<NodeWatch> watch = NewWatch({.thread = ThreadNumber(), .sequence = sequence});
  const PyRef hook = MakeCallback([&passes = passes_, watch](std::span<PyObject* const> gradients) {
    if (gradients.size() == 2) passes.OnNode(*watch, gradients[1], gradients[0]);
  });
  if (PredatesStep(sequence)) {
    RemoveAtEndOfStep(CallMethod(node, register_hook_, hook));
  } else if (hook_for_life_) {
    hook_for_life_(node, hook);
  } else {
    CallMethod(node, register_hook_, hook);
  }
  return watch;
}

std::shared_ptr<NodeWatch> NodeAccess::MakeLeafHook(PyRef& hook) const {
  // The watch has no thread, since a leaf's gradient says nothing about which nodes have run.
  std::shared_ptr<NodeWatch> watch = NewWatch({});
  hook = MakeCallback([&passes = passes_, watch](std::span<PyObject* const> gradient) {
    const PyRef incoming =
        PyRef::Adopt(gradient.size() == 1 ? PyTuple_Pack(1, gradient[0]) : nullptr);
    incoming == nullptr ? PyErr_Clear() : passes.OnNode(*watch, incoming, nullptr);
  });
  return watch;
}

void NodeAccess::RemoveLastingHooks() {
  const PyRef remove = Interned("remove");
  for (const PyRef& handle : std::exchange(lasting_hooks_, {})) CallMethod(handle, remove);
}

// The step is taken to begin at the thread's first hook in it, so this may wrongly return true.
bool NodeAccess::PredatesStep(std::uint64_t sequence) const {
  static constinit thread_local std::uint64_t step_serial = 0;
  static constinit thread_local std::uint64_t first_sequence = 0;
  if (std::exchange(step_serial, context_.step_serial()) != context_.step_serial()) {
    first_sequence = NextSequence();
  }
  return sequence < first_sequence;
}

std::uint64_t NodeAccess::ThreadNumber() {
  static std::uint64_t threads = 0;
  static constinit thread_local std::uint64_t number = 0;
  if (number == 0) number = ++threads;
  return number;
}

std::shared_ptr<NodeWatch> NodeAccess::NewWatch(NodePosition position) const {
  auto watch = std::make_shared<NodeWatch>();
  watch->step_serial = context_.step_serial();
  watch->position = position;
  return watch;
}

GraphNode& Graph::NodeFor(PyObject* object) {
  const std::uint64_t key = access_.KeyOf(object);
  if (const auto found = nodes_.find(key); found != nodes_.end()) return found->second;
  const std::uint64_t sequence = access_.SequenceOf(object);
  GraphNode& node = nodes_[key];
  node.object = PyRef::Share(object);
  node.sequence = sequence;
  return node;
}

std::span<const GraphEdge> Graph::EdgesOf(GraphNode& node) {
  if (node.edges) return *node.edges;
  const PyRef pairs = access_.EdgesOf(node.object);
  const auto items = ItemsOf(pairs);
  GraphEdge* const edges =
      std::pmr::polymorphic_allocator<GraphEdge>(&memory_).allocate(items.size());
  for (std::size_t index = 0; index < items.size(); ++index) {
    const auto fields = ItemsOf(items[index]);
    std::construct_at(edges + index, fields[0] == Py_None ? nullptr : &NodeFor(fields[0]),
                      static_cast<std::size_t>(ToInteger(fields[1])));
  }
  return node.edges.emplace(edges, items.size());
}

NodeWatch& Graph::WatchAfter(GraphNode& node) {
  if (node.after == nullptr) node.after = access_.HookAfter(node.object, node.sequence);
  return *node.after;
}

NodeWatch& Graph::WatchIncoming(GraphNode& node) {
  NodeWatch& after = WatchAfter(node);
  if (!access_.RunsUserCode(node.object)) return after;
  if (node.before == nullptr) node.before = access_.HookBefore(node.object, node.sequence);
  return *node.before;
}

}  // namespace tensortap
