// The part of an autograd graph that one thread has looked at while a module call runs.
//
// Nested modules cover the same nodes, so each node is read once and gets one hook.
// Ownership: keeps those nodes alive, and so must not outlive the outermost module call.
#ifndef TENSORTAP_HOOKS_NATIVE_AUTOGRAD_GRAPH_H_
#define TENSORTAP_HOOKS_NATIVE_AUTOGRAD_GRAPH_H_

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

namespace tensortap {

// The number of a node which accumulates into a leaf.
inline constexpr std::uint64_t kLeafSequence = std::numeric_limits<std::uint64_t>::max();

struct GraphNode;

// One of the gradients that enter a node.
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
};

// How nodes are read and hooked.
class NodeAccess {
 public:
  NodeAccess(Reporter& reporter, BackwardPasses& passes, PyObject* support);

  [[nodiscard]] std::uint64_t SequenceOf(PyObject* node) const;
  // Tells it from other living nodes. MindSpore makes a new object each time it is asked for one.
  [[nodiscard]] std::uint64_t KeyOf(PyObject* node) const;
  // The number of the next node that this thread makes.
  [[nodiscard]] std::uint64_t NextSequence() const;
  [[nodiscard]] PyRef EdgesOf(PyObject* node) const { return Attribute(node, next_functions_); }
  [[nodiscard]] bool RunsUserCode(PyObject* node) const;

  [[nodiscard]] std::shared_ptr<NodeWatch> HookBefore(PyObject* node, std::uint64_t sequence);
  [[nodiscard]] std::shared_ptr<NodeWatch> HookAfter(PyObject* node, std::uint64_t sequence);
  // For a tensor that has no node. `hook` is for its `register_hook`.
  [[nodiscard]] std::shared_ptr<NodeWatch> MakeLeafHook(PyRef& hook) const;

  // A cheaper way than a node's `register_hook`, for a hook that won't be removed.
  void set_hook_for_life(std::function<void(PyObject* node, PyObject* hook)> add) {
    hook_for_life_ = std::move(add);
  }

  // Hooks would pile up on a leaf, or on a node that is used in step after step.
  void RemoveAtEndOfStep(PyRef handle) { lasting_hooks_.push_back(std::move(handle)); }
  void RemoveLastingHooks();

  // Distinguishes this thread from every other that has existed.
  static std::uint64_t ThreadNumber();

 private:
  [[nodiscard]] std::shared_ptr<NodeWatch> NewWatch(NodePosition position) const;
  [[nodiscard]] bool PredatesStep(std::uint64_t sequence) const;

  Reporter& reporter_;
  BackwardPasses& passes_;
  PyRef custom_node_type_;
  PyRef sequence_nr_;
  PyRef next_functions_;
  PyRef register_hook_;
  PyRef register_prehook_;
  PyRef next_sequence_;
  PyRef node_key_;  // None if the address will do.
  std::function<void(PyObject*, PyObject*)> hook_for_life_;
  std::vector<PyRef> lasting_hooks_;
};

class Graph {
 public:
  explicit Graph(NodeAccess& access) : access_(access) {}

  // References stay valid as long as the graph.
  GraphNode& NodeFor(PyObject* object);
  std::span<const GraphEdge> EdgesOf(GraphNode& node);

  NodeWatch& WatchAfter(GraphNode& node);
  // For the gradients that enter it. The user's own backward function may overwrite those.
  NodeWatch& WatchIncoming(GraphNode& node);

  std::uint64_t NewWalk() { return ++walks_; }

 private:
  NodeAccess& access_;
  std::pmr::monotonic_buffer_resource memory_;  // Nothing is freed before the graph.
  std::pmr::unordered_map<std::uint64_t, GraphNode> nodes_{&memory_};
  std::uint64_t walks_ = 0;
};

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_NATIVE_AUTOGRAD_GRAPH_H_
