// Caches the part of an autograd graph that one thread has looked at while a module call runs.
//
// Nested modules cover the same nodes, so each node is read once and gets one hook.
//
// Ownership: a Graph keeps those nodes alive, so it must not outlive the outermost module call.
#pragma once

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <memory_resource>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "hooks/native/autograd/backward_passes.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/dataflow/gradient_routes.h"

namespace tensortap {

// A node that accumulates into a leaf has this sequence number.
inline constexpr std::uint64_t kLeafSequence = std::numeric_limits<std::uint64_t>::max();

struct GraphNode;

// An edge identifies one of the gradients that enter a node.
struct GraphEdge {
  GraphNode* node = nullptr;
  std::size_t slot = 0;

  friend bool operator==(const GraphEdge&, const GraphEdge&) = default;
};

struct GraphNode {
  PyRef object;
  std::uint64_t sequence = 0;
  std::optional<std::span<const GraphEdge>> edges;
  std::shared_ptr<NodeWatch> before;
  std::shared_ptr<NodeWatch> after;
  std::uint64_t last_walk = 0;
  RouteNode route = 0;
};

// Names the call that made the nodes from `first_sequence` on.
struct NodeOwner {
  tt_call forward;
  std::uint64_t first_sequence;
  bool is_operator;  // The call is not a module's.
};

// Reads and hooks the framework's nodes.
class NodeAccess {
 public:
  NodeAccess(HookContext& context, BackwardPasses& passes, PyObject* callbacks);

  [[nodiscard]] std::uint64_t SequenceOf(PyObject* node) const;
  // Returns a key that no other live node has. An address won't always do, because MindSpore makes
  // a new Python object each time it is asked for a node.
  [[nodiscard]] std::uint64_t KeyOf(PyObject* node) const;
  // Returns the sequence number of the next node that this thread makes.
  [[nodiscard]] std::uint64_t NextSequence() const;
  [[nodiscard]] PyRef EdgesOf(PyObject* node) const { return Attribute(node, next_functions_); }
  [[nodiscard]] bool RunsUserCode(PyObject* node) const;
  [[nodiscard]] tt_producer NameOf(PyObject* node) const;

  [[nodiscard]] GradientRoutes& routes() const { return passes_.routes(); }
  // Returns the number that SetRoute last gave the node, perhaps in an earlier step, or 0.
  [[nodiscard]] RouteNode RouteOf(const GraphNode& node) const;
  void SetRoute(const GraphNode& node, RouteNode route) const;
  // Returns the number of the node that accumulates into a tensor which doesn't expose that node.
  [[nodiscard]] RouteNode RouteOfLeaf(PyObject* tensor) const;

  [[nodiscard]] std::shared_ptr<NodeWatch> HookBefore(PyObject* node, std::uint64_t sequence);
  [[nodiscard]] std::shared_ptr<NodeWatch> HookAfter(PyObject* node, std::uint64_t sequence);
  // Sets `hook` to a function for the `register_hook` of a tensor that has no node.
  [[nodiscard]] std::shared_ptr<NodeWatch> MakeLeafHook(PyRef& hook) const;

  // Sets a cheaper replacement for a node's `register_hook`, for hooks that are never removed.
  void set_hook_for_life(std::function<void(PyObject* node, PyObject* hook)> add) {
    hook_for_life_ = std::move(add);
  }

  // Without this, hooks would accumulate on a leaf, or on a node that many steps use.
  void RemoveAtEndOfStep(PyRef handle) { lasting_hooks_.push_back(std::move(handle)); }
  void RemoveLastingHooks();

  // Returns a number that no other thread, past or present, has.
  static std::uint64_t ThreadNumber();

 private:
  [[nodiscard]] std::shared_ptr<NodeWatch> NewWatch(NodePosition position) const;
  [[nodiscard]] bool PredatesStep(std::uint64_t sequence) const;

  HookContext& context_;
  BackwardPasses& passes_;
  PyRef custom_node_type_;
  PyRef sequence_nr_;
  PyRef next_functions_;
  PyRef register_hook_;
  PyRef register_prehook_;
  PyRef name_;
  PyRef variable_;
  PyRef metadata_;
  PyRef route_key_;
  PyRef next_sequence_;
  PyRef node_key_;  // This is None if a node's address identifies it.
  std::function<void(PyObject*, PyObject*)> hook_for_life_;
  std::vector<PyRef> lasting_hooks_;
};

class Graph {
 public:
  explicit Graph(NodeAccess& access) : access_(access) {}

  // The references that these return stay valid as long as the graph.
  GraphNode& NodeFor(PyObject* object);
  std::span<const GraphEdge> EdgesOf(GraphNode& node);

  NodeWatch& WatchAfter(GraphNode& node);
  // Returns a watch that sees the gradients entering the node. If the node runs the user's backward
  // function, which may overwrite them, the watch fires before the node.
  NodeWatch& WatchIncoming(GraphNode& node);

  std::uint64_t NewWalk() { return ++walks_; }

  // Copies the edges behind `start` to the GradientRoutes, as far as they aren't there yet. A node
  // that `owner` didn't make stands under its own name.
  RouteNode Route(GraphNode& start, const NodeOwner* owner = nullptr);
  // Gives `owner` the nodes that it made, and that Route has left under their own names.
  void ClaimRest(const NodeOwner& owner);

 private:
  // Returns whether the node is new, and so has edges that have yet to be copied.
  bool AddRoute(GraphNode& node, const NodeOwner* owner);

  NodeAccess& access_;
  std::pmr::monotonic_buffer_resource memory_;  // Nothing is freed before the graph.
  std::pmr::unordered_map<std::uint64_t, GraphNode> nodes_{&memory_};
  std::uint64_t walks_ = 0;
  std::pmr::vector<GraphNode*> unowned_{&memory_};
  std::pmr::vector<GraphNode*> pending_{&memory_};
  std::pmr::vector<Inbox> targets_{&memory_};
};

}  // namespace tensortap
