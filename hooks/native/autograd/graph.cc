#include "hooks/native/autograd/graph.h"

#include <span>
#include <string>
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
      name_(Interned("name")),
      variable_(Interned("variable")),
      metadata_(Interned("metadata")),
      route_key_(Interned("tensortap")),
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

tt_producer NodeAccess::NameOf(PyObject* node) const {
  const std::string name = ToText(CallMethod(node, name_));
  return {.name = tt_define_name(context_.session(), TT_NAME_TEXT, name.c_str()),
          .index = 0,
          .result = TT_UNKNOWN_RESULT,
          .is_backward = true};
}

// A node that has no key carries its number in its metadata, because an address may be used again
// and each thread has the same sequence numbers.
RouteNode NodeAccess::RouteOf(const GraphNode& node) const {
  if (!node_key_.is_none()) {
    const std::uint64_t key = KeyOf(node.object);
    return routes().NodeWithKey(key);
  }
  if (node.sequence == kLeafSequence) {
    if (const PyRef leaf = PyRef::Adopt(PyObject_GetAttr(node.object, variable_));
        leaf != nullptr) {
      return RouteOfLeaf(leaf);
    }
    PyErr_Clear();
  }
  const PyRef metadata = Attribute(node.object, metadata_);
  PyObject* const number = PyDict_GetItem(metadata, route_key_);
  return number == nullptr ? 0 : static_cast<RouteNode>(ToInteger(number));
}

void NodeAccess::SetRoute(const GraphNode& node, RouteNode route) const {
  if (!node_key_.is_none()) {
    const std::uint64_t key = KeyOf(node.object);
    routes().NodeWithKey(key) = route;
    return;
  }
  const PyRef metadata = Attribute(node.object, metadata_);
  if (PyDict_SetItem(metadata, route_key_, FromInteger(static_cast<std::int64_t>(route))) != 0) {
    throw PythonError();
  }
}

// If a new leaf takes a dead one's address, the dead one's senders stay listed, but never run
// again.
RouteNode NodeAccess::RouteOfLeaf(PyObject* tensor) const {
  RouteNode& route = routes().NodeWithKey(reinterpret_cast<std::uintptr_t>(tensor));
  if (route == 0) route = routes().Add({}, false);
  return route;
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
  if (node.after != nullptr) return *node.after;
  const RouteNode route = Route(node);
  node.after = access_.HookAfter(node.object, node.sequence);
  node.after->route = route;
  access_.routes().MarkHooked(route);
  return *node.after;
}

NodeWatch& Graph::WatchIncoming(GraphNode& node) {
  NodeWatch& after = WatchAfter(node);
  if (!access_.RunsUserCode(node.object)) return after;
  if (node.before == nullptr) node.before = access_.HookBefore(node.object, node.sequence);
  node.before->route = after.route;
  return *node.before;
}

RouteNode Graph::Route(GraphNode& start, const NodeOwner* owner) {
  GradientRoutes& routes = access_.routes();
  if (routes.Has(start.route)) return start.route;
  routes.MakeRoom();
  pending_.clear();
  if (AddRoute(start, owner)) pending_.push_back(&start);
  while (!pending_.empty()) {
    GraphNode& node = *pending_.back();
    pending_.pop_back();
    targets_.clear();
    for (const GraphEdge& edge : EdgesOf(node)) {
      // A call's own nodes are older than its results' nodes. Another thread's need not be.
      if (edge.node != nullptr &&
          AddRoute(*edge.node, edge.node->sequence <= start.sequence ? owner : nullptr)) {
        pending_.push_back(edge.node);
      }
      targets_.push_back({.node = edge.node == nullptr ? 0 : edge.node->route, .slot = edge.slot});
    }
    routes.SetEdges(node.route, targets_);
  }
  return start.route;
}

void Graph::ClaimRest(const NodeOwner& owner) {
  std::erase_if(unowned_, [&](const GraphNode* node) {
    if (node->sequence < owner.first_sequence) return false;
    access_.routes().SetOwner(
        node->route, ResultOf(BackwardCallOf(owner.forward), TT_UNKNOWN_RESULT), owner.is_operator);
    return true;
  });
}

bool Graph::AddRoute(GraphNode& node, const NodeOwner* owner) {
  GradientRoutes& routes = access_.routes();
  if (routes.Has(node.route)) return false;
  node.route = access_.RouteOf(node);
  if (routes.Has(node.route)) return false;
  // The history behind a node of an earlier step may be long, and its calls' names are gone.
  const bool has_edges = node.route == 0 && node.sequence != kLeafSequence;
  if (!has_edges) {
    node.route = routes.Add({}, false);
  } else if (owner != nullptr && node.sequence >= owner->first_sequence) {
    node.route =
        routes.Add(ResultOf(BackwardCallOf(owner->forward), TT_UNKNOWN_RESULT), owner->is_operator);
  } else {
    const tt_producer name = access_.NameOf(node.object);
    node.route = routes.Add(name, false);
    unowned_.push_back(&node);
  }
  access_.SetRoute(node, node.route);
  return has_edges;
}

}  // namespace tensortap
