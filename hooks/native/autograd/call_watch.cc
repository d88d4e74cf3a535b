#include "hooks/native/autograd/call_watch.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

namespace tensortap {
namespace {

std::int64_t ElementCount(const Geometry& geometry) {
  return std::accumulate(geometry.shape.begin(), geometry.shape.end(), std::int64_t{1},
                         std::multiplies<>());
}

}  // namespace

GraphCallWatch::GraphCallWatch(GraphAutograd& autograd, std::shared_ptr<Graph> graph,
                               const Arguments& arguments, Reach reach)
    : autograd_(autograd),
      graph_(std::move(graph)),
      reach_(reach),
      serial_(autograd.NextCallSerial()) {
  const std::function<void(PyObject*)> add = [&](PyObject* tensor) {
    if (autograd_.HasSlot(tensor)) arguments_.push_back(DestinationOf(tensor));
  };
  arguments.ForEachPositional(
      [&](PyObject* value) { autograd_.context().walker().ForEachTensor(value, add); });
  // The number is read only now, since asking a view for its node may have created one.
  // NOLINTNEXTLINE(*-prefer-member-initializer)
  first_sequence_ =
      reach == Reach::kAnything ? autograd_.nodes().NextSequence() : SequenceAfter(arguments);
}

// If the call uses only its arguments, it made every newer node that its results lead to.
std::uint64_t GraphCallWatch::SequenceAfter(const Arguments& arguments) {
  std::uint64_t after = 0;
  const auto pass = [&](const GraphNode* node) {
    if (node != nullptr && node->sequence != kLeafSequence)
      after = std::max(after, node->sequence + 1);
  };
  for (const Destination& argument : arguments_) pass(argument.edge.node);
  arguments.ForEachKeyword([&](PyObject* /*key*/, PyObject* value) {
    autograd_.context().walker().ForEachTensor(
        value, [&](PyObject* tensor) { pass(EdgeOf(tensor).node); });
  });
  return after;
}

void GraphCallWatch::WatchResult(const tt_call& forward, PyObject* result) {
  autograd_.context().walker().ForEachTensor(result, [&](PyObject* tensor) {
    if (autograd_.HasSlot(tensor)) results_.push_back(DestinationOf(tensor));
  });
  if (results_.empty()) return;
  ClaimNodes(forward);
  for (Destination& argument : arguments_) {
    if (argument.base != nullptr && autograd_.VersionOf(argument.tensor) != argument.version) {
      argument.via_base = autograd_.GeometryOf(argument.tensor, argument.base);
    }
  }
  plan_.argument_count = arguments_.size();
  for (const Destination& each : results_) AddResult(each);
  if (inlet_sites_.empty()) return;

  const NodePosition last_node{
      .thread = NodeAccess::ThreadNumber(),
      .sequence = last_hooked_sequence_ == kLeafSequence ? first_sequence_ : last_hooked_sequence_};
  const auto module = std::make_shared<WatchedModule>(
      ModuleBackward(autograd_.context(), autograd_.math(), forward, std::move(plan_)), last_node,
      serial_, std::nullopt);
  // The inlets are added in reverse, so that a result's own node fires before its base's node.
  for (std::size_t index = inlet_sites_.size(); index-- > 0;) {
    const Site& site = inlet_sites_[index];
    NodeWatch& watch =
        site.node == nullptr ? autograd_.WatchLeaf(site.leaf) : graph_->WatchIncoming(*site.node);
    watch.inlets.push_back({.module = module, .index = index, .slot = site.slot});
  }
  for (std::size_t index = 0; index < outlet_sites_.size(); ++index) {
    const Site& site = outlet_sites_[index];
    graph_->WatchAfter(*site.node)
        .outlets.push_back({.module = module, .index = index, .slot = site.slot});
  }
}

// A module owns its nodes only where no operators are recorded. Elsewhere, a node that no operator
// made is best known by its own name.
void GraphCallWatch::ClaimNodes(const tt_call& forward) {
  const NodeOwner owner{.forward = forward,
                        .first_sequence = first_sequence_,
                        .is_operator = reach_ == Reach::kOnlyArguments};
  if (TapeWriter::IsTapedIndex(forward.index) ||
      (!owner.is_operator && autograd_.context().memory().sees_operators())) {
    return;
  }
  for (const Destination& result : results_) {
    if (result.edge.node != nullptr) graph_->Route(*result.edge.node, &owner);
  }
  if (!owner.is_operator) graph_->ClaimRest(owner);
}

GraphCallWatch::Destination GraphCallWatch::DestinationOf(PyObject* tensor) {
  Destination destination;
  destination.tensor = PyRef::Share(tensor);
  destination.edge = EdgeOf(tensor);
  if (destination.edge.node == nullptr) return destination;
  PyRef base = autograd_.BaseOf(tensor);
  if (base.is_none()) return destination;
  destination.base_edge = EdgeOf(base);
  if (destination.base_edge.node == nullptr) return destination;
  destination.base = std::move(base);
  destination.version = autograd_.VersionOf(tensor);
  return destination;
}

GraphEdge GraphCallWatch::EdgeOf(PyObject* tensor) {
  const PyRef node = autograd_.NodeOf(tensor);
  if (node.is_none()) return {};
  return {.node = &graph_->NodeFor(node),
          .slot = static_cast<std::size_t>(ToInteger(autograd_.SlotOf(tensor)))};
}

void GraphCallWatch::AddResult(const Destination& result) {
  const std::size_t index = plan_.result_count++;
  GraphNode* const node = result.edge.node;
  if (node == nullptr && !autograd_.RequiresGradient(result.tensor)) return;
  ModuleBackward::Inlet inlet{.result = index, .via_base = std::nullopt, .same_arguments = {}};
  for (std::size_t argument = 0; argument < arguments_.size(); ++argument) {
    const Destination& candidate = arguments_[argument];
    if (candidate.edge == result.edge &&
        (result.edge.node != nullptr || candidate.tensor.get() == result.tensor.get())) {
      inlet.same_arguments.push_back(argument);
    }
  }
  // A leaf's node doesn't run if its gradient is only returned.
  const bool is_leaf = node == nullptr || node->sequence == kLeafSequence;
  AddInlet(inlet,
           {.node = is_leaf ? nullptr : node, .slot = result.edge.slot, .leaf = result.tensor});
  if (result.base == nullptr) return;

  // A base from outside the call gets gradients even if this result is never used. Those count as
  // the result's gradient only if the result covers the whole base.
  inlet.via_base = autograd_.GeometryOf(result.tensor, result.base);
  if (inlet.via_base &&
      (IsInside(*result.base_edge.node) ||
       ElementCount(inlet.via_base->view) == ElementCount(inlet.via_base->base))) {
    AddInlet(std::move(inlet), {.node = result.base_edge.node, .slot = result.base_edge.slot});
  }
}

void GraphCallWatch::AddInlet(ModuleBackward::Inlet inlet, Site site) {
  const std::uint64_t bit = ModuleBackward::InletBit(plan_.inlets.size());
  plan_.inlets.push_back(std::move(inlet));
  inlet_sites_.push_back(site);
  if (site.node == nullptr || !IsInside(*site.node)) return;
  last_hooked_sequence_ = std::min(last_hooked_sequence_, site.node->sequence);
  Walk(*site.node, bit);
}

void GraphCallWatch::Walk(GraphNode& start, std::uint64_t inlet_bit) {
  const std::uint64_t walk = graph_->NewWalk();
  start.last_walk = walk;
  for (std::vector<GraphNode*> pending = {&start}; !pending.empty();) {
    GraphNode& node = *pending.back();
    pending.pop_back();
    bool hooked = node.after != nullptr;
    const std::span<const GraphEdge> edges = graph_->EdgesOf(node);
    for (std::size_t slot = 0; slot < edges.size(); ++slot) {
      GraphNode* const next = edges[slot].node;
      if (next == nullptr) continue;
      if (AddOutlets(node, slot, edges[slot], inlet_bit)) {
        hooked = true;
      } else if (IsInside(*next) && std::exchange(next->last_walk, walk) != walk) {
        pending.push_back(next);
      }
    }
    if (hooked) last_hooked_sequence_ = std::min(last_hooked_sequence_, node.sequence);
  }
}

bool GraphCallWatch::AddOutlets(GraphNode& from, std::size_t slot, GraphEdge to,
                                std::uint64_t inlet_bit) {
  bool found = false;
  for (std::size_t index = 0; index < arguments_.size(); ++index) {
    const Destination& argument = arguments_[index];
    const bool direct = argument.edge.node != nullptr
                            ? argument.edge == to
                            : to.node->sequence == kLeafSequence &&
                                  autograd_.AccumulatesInto(to.node->object, argument.tensor);
    if (!direct && !(argument.via_base && argument.base_edge == to)) continue;
    found = true;

    std::size_t outlet = 0;
    while (outlet < outlet_sites_.size() &&
           (outlet_sites_[outlet].node != &from || outlet_sites_[outlet].slot != slot ||
            plan_.outlets[outlet].argument != index)) {
      ++outlet;
    }
    if (outlet == outlet_sites_.size()) {
      outlet_sites_.push_back({.node = &from, .slot = slot});
      plan_.outlets.push_back(
          {.argument = index, .via_base = direct ? std::nullopt : argument.via_base});
    }
    plan_.outlets[outlet].fed_by |= inlet_bit;
  }
  return found;
}

bool GraphCallWatch::IsInside(const GraphNode& node) const {
  return node.sequence >= first_sequence_ && node.sequence != kLeafSequence;
}

}  // namespace tensortap
