// Finds the autograd nodes that one call made, and hooks those where gradients enter and leave it.
#pragma once

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "hooks/native/autograd/graph.h"
#include "hooks/native/autograd/graph_autograd.h"
#include "hooks/native/autograd/module_backward.h"
#include "hooks/native/cpython/arguments.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {

class GraphCallWatch final : public Autograd::CallWatch {
 public:
  // Reach says which tensors from outside the call may use.
  enum class Reach : std::uint8_t { kAnything, kOnlyArguments };

  GraphCallWatch(GraphAutograd& autograd, std::shared_ptr<Graph> graph, const Arguments& arguments,
                 Reach reach);

  void WatchResult(const tt_call& forward, PyObject* result) override;
  void ListLastFirst() { plan_.lists_last_first = true; }

 private:
  // Describes where a tensor's gradient goes.
  struct Destination {
    PyRef tensor;
    GraphEdge edge;  // In PyTorch, a leaf's edge has no node.
    PyRef base;      // This is set if the tensor is a view of one that has a node.
    GraphEdge base_edge;
    std::int64_t version = 0;
    std::optional<ViewOfBase> via_base;  // This is set once the base's edge replaces the view's.
  };
  // Describes where one of the plan's inlets or outlets is hooked.
  struct Site {
    GraphNode* node;
    std::size_t slot;
    PyObject* leaf = nullptr;
  };

  Destination DestinationOf(PyObject* tensor);
  GraphEdge EdgeOf(PyObject* tensor);
  std::uint64_t SequenceAfter(const Arguments& arguments);
  void ClaimNodes(const tt_call& forward);
  void AddResult(const Destination& result);
  void AddInlet(ModuleBackward::Inlet inlet, Site site);
  void Walk(GraphNode& start, std::uint64_t inlet_bit);
  // Adds an outlet for each argument at which the edge ends, and returns whether there is any.
  bool AddOutlets(GraphNode& from, std::size_t slot, GraphEdge to, std::uint64_t inlet_bit);
  [[nodiscard]] bool IsInside(const GraphNode& node) const;

  GraphAutograd& autograd_;
  std::shared_ptr<Graph> graph_;
  std::vector<Destination> arguments_;
  Reach reach_;
  std::uint64_t first_sequence_ = 0;
  std::uint64_t serial_;

  std::vector<Destination> results_;
  ModuleBackward::Plan plan_;
  std::vector<Site> inlet_sites_;
  std::vector<Site> outlet_sites_;
  std::uint64_t last_hooked_sequence_ = kLeafSequence;
};

}  // namespace tensortap
